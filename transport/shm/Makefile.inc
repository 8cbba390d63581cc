noinst_LTLIBRARIES += libshm_transport.la
libshm_transport_la_SOURCES = \
    transport/shm/board.cpp transport/shm/board.hpp \
    transport/shm/board_layout.hpp \
    transport/shm/board_writer.cpp transport/shm/board_writer.hpp \
    transport/shm/budget.cpp transport/shm/budget.hpp \
    transport/shm/buffer_pool.cpp transport/shm/buffer_pool.hpp \
    transport/shm/layout.hpp \
    transport/shm/ring_pair.cpp transport/shm/ring_pair.hpp \
    transport/shm/segment.cpp transport/shm/segment.hpp \
    transport/shm/shm_transport.cpp transport/shm/shm_transport.hpp \
    transport/shm/ping_pong.hpp \
    transport/shm/slot_cursor.hpp
