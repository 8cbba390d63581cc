noinst_HEADERS += test/sanitized.hpp
EXTRA_DIST += test/layers test/apps test/arm test/released test/slurm
# By name, because a folder would bring along what the build has put into it.
EXTRA_DIST += test/pmpi/all_collectives.F90 test/pmpi/build-programs test/pmpi/gpu_sums.c \
    test/pmpi/sessions.c test/pmpi/simulated_gpu.c test/pmpi/spawn.c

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
