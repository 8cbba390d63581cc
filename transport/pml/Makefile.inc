noinst_LTLIBRARIES += libpml_transport.la
libpml_transport_la_SOURCES = \
    transport/pml/oob_channel.hpp \
    transport/pml/oob_queue.cpp transport/pml/oob_queue.hpp \
    transport/pml/pml_transport.cpp transport/pml/pml_transport.hpp
