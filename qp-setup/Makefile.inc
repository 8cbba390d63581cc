noinst_LTLIBRARIES += libqp_setup.la
libqp_setup_la_SOURCES = \
    qp-setup/channel.cpp qp-setup/channel.hpp \
    qp-setup/interface.cpp qp-setup/interface.hpp \
    qp-setup/handshake.cpp qp-setup/handshake.hpp \
    qp-setup/bounce_pool.cpp qp-setup/bounce_pool.hpp \
    qp-setup/endpoint.cpp qp-setup/endpoint.hpp \
    qp-setup/network.cpp qp-setup/network.hpp \
    qp-setup/path_search.cpp qp-setup/path_search.hpp \
    qp-setup/receive_queues.cpp \
    qp-setup/role.hpp \
    qp-setup/setup_table.cpp qp-setup/setup_table.hpp \
    qp-setup/wire.hpp
EXTRA_DIST += qp-setup/roles
