noinst_HEADERS += transport/transport.hpp transport/memory_watcher.hpp transport/offload.hpp

include transport/shm/Makefile.inc
include transport/pml/Makefile.inc
include transport/verbs/Makefile.inc
include transport/ucx/Makefile.inc
include transport/contract/Makefile.inc
