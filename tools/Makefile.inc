noinst_LTLIBRARIES += libcommand_line.la libtools.la
libcommand_line_la_SOURCES = tools/command_line.cpp tools/command_line.hpp

libtools_la_SOURCES = \
    tools/installation.cpp tools/installation.hpp \
    tools/launch.cpp tools/launch.hpp \
    tools/mca_values.cpp tools/mca_values.hpp \
    tools/process.cpp tools/process.hpp \
    tools/subcommands.cpp tools/subcommands.hpp \
    tools/tune.cpp \
    tools/tuning.cpp tools/tuning.hpp
libtools_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS) \
    -DQPCHAIN_BIN_DIR='"$(bindir)"' -DQPCHAIN_COMPONENT_DIR='"$(libdir)/openmpi"' \
    -DQPCHAIN_CONFIGURED_MPIRUN='"$(MPIRUN)"'
tools_layers = libtools.la libcommand_line.la libcollectives.la libchain_build.la libsupport.la

bin_PROGRAMS += qpchain
qpchain_SOURCES = tools/qpchain_main.cpp
qpchain_LDADD = $(tools_layers)

if TESTS_ENABLED
include test/tools/Makefile.inc
endif
