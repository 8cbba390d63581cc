noinst_LTLIBRARIES += libpml_transport.la
libpml_transport_la_SOURCES = \
    transport/pml/courier.hpp \
    transport/pml/mailbox.cpp transport/pml/mailbox.hpp \
    transport/pml/pml_transport.cpp transport/pml/pml_transport.hpp
