noinst_HEADERS += chain/chain.hpp chain/collective.hpp

include chain/build/Makefile.inc
include chain/kernels/Makefile.inc
include chain/engine/Makefile.inc
