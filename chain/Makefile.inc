noinst_HEADERS += chain/chain.hpp chain/collective.hpp chain/operation.hpp

include chain/builder/Makefile.inc
