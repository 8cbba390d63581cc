# What the component and the `qpchain` command share. It needs nothing of Open MPI.
noinst_LTLIBRARIES += libsettings.la
libsettings_la_SOURCES = \
    component/priority.hpp \
    component/settings.cpp component/settings.hpp \
    component/thread_placement.cpp component/thread_placement.hpp

# libsettings.la and all that it needs.
SETTINGS_LIBS = libsettings.la libcollectives.la libchain_builder.la libqp_setup.la \
    libshm_transport.la libverbs_transport.la libucx_transport.la libpml_transport.la \
    libsupport.la $(VERBS_LIBS) $(HWLOC_LIBS)

# Installed by hand, because libtool would leave a .la file in Open MPI's component path.
componentdir = $(libdir)/openmpi
noinst_LTLIBRARIES += mca_coll_qpchain.la
install-exec-local: mca_coll_qpchain.la
	$(MKDIR_P) '$(DESTDIR)$(componentdir)'
	$(INSTALL_PROGRAM) .libs/mca_coll_qpchain.so '$(DESTDIR)$(componentdir)'
uninstall-local:
	rm -f '$(DESTDIR)$(componentdir)/mca_coll_qpchain.so'

mca_coll_qpchain_la_SOURCES = \
    component/binding.cpp component/binding.hpp \
    component/calls.cpp \
    component/communicator.cpp component/communicator.hpp \
    component/glue.h \
    component/job.cpp component/job.hpp \
    component/lifecycle.cpp \
    component/memory_hooks.cpp component/memory_hooks.hpp \
    component/ompi/compat/ompi/mpi/fortran/base/fint_2_int.h \
    component/ompi/component.c \
    component/ompi/datatype.c \
    component/ompi/entry_points.c \
    component/ompi/idup.c \
    component/ompi/internals.h \
    component/ompi/module.c \
    component/ompi/parameter_files.c component/ompi/parameter_files.h \
    component/ompi/oob.c \
    component/ompi/request.c \
    component/ompi/runtime.c \
    component/ompi/series.c component/ompi/series.h \
    component/ompi_host.cpp component/ompi_host.hpp \
    component/plan_cache.hpp \
    component/reduction.cpp component/reduction.hpp \
    component/report.cpp component/report.hpp \
    component/unknown_parameters.cpp component/unknown_parameters.hpp \
    component/user_buffer.cpp component/user_buffer.hpp
mca_coll_qpchain_la_CPPFLAGS = $(AM_CPPFLAGS) $(OMPI_CPPFLAGS) \
    -idirafter $(top_srcdir)/component/ompi/compat
mca_coll_qpchain_la_CFLAGS = $(AM_CFLAGS) $(OMPI_CFLAGS)
# Never unloaded: libmlx5 and libefa would go with it, and libibverbs keeps pointers into them.
mca_coll_qpchain_la_LDFLAGS = -module -avoid-version -shared -rpath '$(componentdir)' \
    -Wl,-z,nodelete
mca_coll_qpchain_la_LIBADD = libengine.la libkernels.la $(SETTINGS_LIBS) $(MPI_LIBS)
