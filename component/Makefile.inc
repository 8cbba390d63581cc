# Installed by hand, because libtool would leave a .la file in Open MPI's component path.
componentdir = $(libdir)/openmpi
noinst_LTLIBRARIES += mca_coll_qpchain.la
install-exec-local: mca_coll_qpchain.la
	$(MKDIR_P) '$(DESTDIR)$(componentdir)'
	$(INSTALL_PROGRAM) .libs/mca_coll_qpchain.so '$(DESTDIR)$(componentdir)'
uninstall-local:
	rm -f '$(DESTDIR)$(componentdir)/mca_coll_qpchain.so'

mca_coll_qpchain_la_SOURCES = \
    component/calls.cpp \
    component/glue.h \
    component/lifecycle.cpp \
    component/memory_hooks.cpp \
    component/memory_hooks.hpp \
    component/ompi/compat/ompi/mpi/fortran/base/fint_2_int.h \
    component/ompi/compat/opal/mca/threads/pthreads/threads_pthreads_mutex.h \
    component/ompi/compat/opal/mca/threads/pthreads/threads_pthreads_threads.h \
    component/ompi/component.c \
    component/ompi/convertor.c \
    component/ompi/datatype.c \
    component/ompi/entry_points.c \
    component/ompi/idup.c \
    component/ompi/internals.h \
    component/ompi/module.c \
    component/ompi/oob.c \
    component/ompi/parameter_files.c \
    component/ompi/parameter_files.h \
    component/ompi/request.c \
    component/ompi/runtime.c \
    component/ompi/series.c \
    component/ompi/series.h \
    component/ompi_library.cpp \
    component/ompi_library.hpp \
    component/pml_channel.cpp \
    component/pml_channel.hpp \
    component/unknown_parameters.cpp \
    component/unknown_parameters.hpp
mca_coll_qpchain_la_CPPFLAGS = $(AM_CPPFLAGS) $(OMPI_CPPFLAGS)
mca_coll_qpchain_la_CFLAGS = $(AM_CFLAGS) $(OMPI_CFLAGS)
# Never unloaded: libmlx5 and libefa would go with it, and libibverbs keeps pointers into them.
mca_coll_qpchain_la_LDFLAGS = -module -avoid-version -shared -rpath '$(componentdir)' \
    -Wl,-z,nodelete
mca_coll_qpchain_la_LIBADD = $(CORE_LIBS) $(MPI_LIBS)
