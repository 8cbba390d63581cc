noinst_LTLIBRARIES += libucx_transport.la
libucx_transport_la_SOURCES = transport/ucx/ucx_options.cpp transport/ucx/ucx_transport.hpp
libucx_transport_la_SOURCES += transport/ucx/without_ucx.cpp
