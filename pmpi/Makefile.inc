# Installed as plain files, because libtool would add .la files. The loader finds the other beside
# itself.
noinst_LTLIBRARIES += libqpchain-pmpi.la libqpchain-loader.la
preloadexecdir = $(libdir)
preloadexec_SCRIPTS = .libs/libqpchain-pmpi.so .libs/libqpchain-loader.so
.libs/libqpchain-pmpi.so: libqpchain-pmpi.la
.libs/libqpchain-loader.so: libqpchain-loader.la

libqpchain_pmpi_la_SOURCES = \
    pmpi/admission.cpp \
    pmpi/admission.hpp \
    pmpi/arguments.hpp \
    pmpi/attached_comm.cpp \
    pmpi/attached_comm.hpp \
    pmpi/c_bindings.cpp \
    pmpi/comm_table.cpp \
    pmpi/comm_table.hpp \
    pmpi/fortran_bindings.cpp \
    pmpi/functions.h \
    pmpi/gpu_watch.cpp \
    pmpi/gpu_watch.hpp \
    pmpi/handles.hpp \
    pmpi/job.cpp \
    pmpi/job.hpp \
    pmpi/layouts.cpp \
    pmpi/layouts.hpp \
    pmpi/message_channel.cpp \
    pmpi/message_channel.hpp \
    pmpi/packing.cpp \
    pmpi/packing.hpp \
    pmpi/placement.cpp \
    pmpi/placement.hpp \
    pmpi/predefined.cpp \
    pmpi/predefined.hpp \
    pmpi/public_library.cpp \
    pmpi/public_library.hpp \
    pmpi/signature.hpp \
    pmpi/start_up.cpp \
    pmpi/start_up.hpp
libqpchain_pmpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
libqpchain_pmpi_la_LDFLAGS = -avoid-version -shared -rpath '$(libdir)' -Wl,-z,nodelete \
    -Wl,--version-script=$(srcdir)/pmpi/exports.map
EXTRA_libqpchain_pmpi_la_DEPENDENCIES = pmpi/exports.map
EXTRA_DIST += pmpi/exports.map
libqpchain_pmpi_la_LIBADD = $(CORE_LIBS) $(MPI_LIBS)

libqpchain_loader_la_SOURCES = pmpi/loader.c
libqpchain_loader_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
libqpchain_loader_la_LDFLAGS = -avoid-version -shared -rpath '$(libdir)'
