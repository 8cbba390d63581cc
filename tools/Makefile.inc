noinst_LTLIBRARIES += libcommand_line.la libtools.la
libcommand_line_la_SOURCES = tools/command_line.cpp tools/command_line.hpp

libtools_la_SOURCES = \
    tools/cluster_test.cpp tools/cluster_test.hpp \
    tools/cluster_verdict.cpp tools/cluster_verdict.hpp \
    tools/compare.cpp \
    tools/diagnosis.cpp tools/diagnosis.hpp \
    tools/info.cpp \
    tools/inspect.cpp \
    tools/installation.cpp tools/installation.hpp \
    tools/job_settings.cpp tools/job_settings.hpp \
    tools/launch.cpp tools/launch.hpp \
    tools/mpi_job.cpp tools/mpi_job.hpp \
    tools/process.cpp tools/process.hpp \
    tools/profile_view.cpp tools/profile_view.hpp \
    tools/selftest.cpp \
    tools/statistics.hpp \
    tools/subcommands.cpp tools/subcommands.hpp \
    tools/tune.cpp \
    tools/tuning.cpp tools/tuning.hpp
libtools_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS) \
    -DQPCHAIN_BIN_DIR='"$(bindir)"' -DQPCHAIN_LIB_DIR='"$(libdir)"' \
    -DQPCHAIN_CONFIGURED_MPIRUN='"$(MPIRUN)"' -DQPCHAIN_PMIX_COMPONENT_DIR='"$(PMIX_COMPONENT_DIR)"'
tools_layers = libtools.la libcommand_line.la libinspect.la libtransport_contract.la \
    libkernels.la $(SETTINGS_LIBS)

bin_PROGRAMS += qpchain
qpchain_SOURCES = tools/qpchain_main.cpp
qpchain_LDADD = $(tools_layers)
dist_man1_MANS = tools/qpchain.1

if TESTS_ENABLED
include test/tools/Makefile.inc
endif
