# test/mpi/run starts this program under mpirun, against an installed qpchain.
check_PROGRAMS += test/mpi/mpi_cases
test_mpi_mpi_cases_SOURCES = \
    test/mpi/buffer.cpp test/mpi/buffer.hpp \
    test/mpi/calls.cpp test/mpi/calls.hpp \
    test/mpi/cases_collectives.cpp \
    test/mpi/cases_datatypes.cpp \
    test/mpi/cases_diagnosis.cpp \
    test/mpi/cases_environment.cpp \
    test/mpi/cases_habits.cpp \
    test/mpi/cases_half.cpp \
    test/mpi/cases_isolation.cpp \
    test/mpi/cases_large_counts.cpp \
    test/mpi/cases_memory.cpp \
    test/mpi/cases_network.cpp \
    test/mpi/cases_offload.cpp \
    test/mpi/cases_operations.cpp \
    test/mpi/cases_special_values.cpp \
    test/mpi/cases_pressure.cpp \
    test/mpi/cases_progress.cpp \
    test/mpi/cases_public_interface.cpp \
    test/mpi/cases_reproducible.cpp \
    test/mpi/cases_requests.cpp \
    test/mpi/cases_soak.cpp \
    test/mpi/group.cpp test/mpi/group.hpp \
    test/mpi/harness.cpp test/mpi/harness.hpp \
    test/mpi/process.cpp test/mpi/process.hpp \
    test/mpi/trial.cpp test/mpi/trial.hpp
test_mpi_mpi_cases_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
test_mpi_mpi_cases_LDADD = libsupport.la $(MPI_LIBS)
EXTRA_test_mpi_mpi_cases_DEPENDENCIES = test/mpi/exit_handler

check_PROGRAMS += test/mpi/exit_handler
test_mpi_exit_handler_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
test_mpi_exit_handler_LDADD = $(MPI_LIBS)

EXTRA_DIST += \
    test/mpi/jobs.py test/mpi/program_jobs.py test/mpi/verbs_jobs.py \
    test/mpi/preload_jobs.py test/mpi/preload_launch.py \
    test/mpi/environment_jobs.py test/mpi/hand-written.conf test/mpi/open-mpi.supp \
    test/mpi/launch.py test/mpi/outcome.py test/mpi/run test/mpi/cut-guest-link \
    test/mpi/sanitized_jobs.py test/mpi/slurm_jobs.py \
    test/mpi/second-guest-network test/mpi/count-queue-pairs \
    test/mpi/loopback-node test/mpi/on-last-rank test/mpi/private-shm test/mpi/with-twin-job
