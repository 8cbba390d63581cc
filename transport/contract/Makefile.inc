noinst_LTLIBRARIES += libtransport_contract.la
libtransport_contract_la_SOURCES = \
    transport/contract/bulk_checks.cpp \
    transport/contract/connection_checks.cpp \
    transport/contract/contract.hpp \
    transport/contract/message_checks.cpp \
    transport/contract/rig.cpp transport/contract/rig.hpp
