noinst_HEADERS += test/sanitized.hpp
EXTRA_DIST += test/layers test/apps test/arm test/pmpi test/released test/slurm

include test/roles/Makefile.inc
include test/unit/Makefile.inc
include test/kernels/Makefile.inc
include test/collectives/Makefile.inc
include test/device-model/Makefile.inc
include test/verbs/Makefile.inc
include test/ucx/Makefile.inc
include test/fuzz/Makefile.inc
include test/mpi/Makefile.inc
include test/ompi5/Makefile.inc
