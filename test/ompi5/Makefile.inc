# These are empty before Open MPI 5. test/mpi/run starts them.
EXTRA_PROGRAMS += test/ompi5/device_buffers test/ompi5/sessions
test_ompi5_device_buffers_SOURCES = test/ompi5/device_buffers.c
test_ompi5_device_buffers_CPPFLAGS = $(AM_CPPFLAGS) $(OMPI_CPPFLAGS)
test_ompi5_device_buffers_LDADD = $(MPI_LIBS) -lopen-pal
test_ompi5_sessions_SOURCES = test/ompi5/sessions.c
test_ompi5_sessions_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
test_ompi5_sessions_LDADD = $(MPI_LIBS)
