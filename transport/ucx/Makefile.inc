noinst_LTLIBRARIES += libucx_transport.la
libucx_transport_la_SOURCES = transport/ucx/ucx_options.cpp transport/ucx/ucx_transport.hpp
libucx_transport_la_LDFLAGS = $(UCX_RUNPATH)
if HAVE_UCX
libucx_transport_la_SOURCES += \
    transport/ucx/budget.cpp transport/ucx/budget.hpp \
    transport/ucx/library.cpp transport/ucx/library.hpp \
    transport/ucx/connection.cpp transport/ucx/connection.hpp \
    transport/ucx/queue_pair.cpp transport/ucx/queue_pair.hpp \
    transport/ucx/regions.cpp transport/ucx/regions.hpp \
    transport/ucx/socket_fill.hpp \
    transport/ucx/thread_state.hpp \
    transport/ucx/ucx_transport.cpp \
    transport/ucx/wire.hpp \
    transport/ucx/worker.cpp transport/ucx/worker.hpp
endif
