noinst_HEADERS += chain/chain.hpp chain/collective.hpp

include chain/builder/Makefile.inc
