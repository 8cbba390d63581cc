noinst_LTLIBRARIES += libsupport.la
libsupport_la_SOURCES = \
    support/bytes.hpp \
    support/copy.hpp \
    support/cpu.hpp \
    support/device_barriers.hpp \
    support/error.hpp \
    support/fifo.hpp \
    support/file_descriptor.hpp \
    support/float_modes.hpp \
    support/limits.cpp support/limits.hpp \
    support/memcheck.hpp \
    support/output_file.hpp \
    support/pages.hpp \
    support/parameter.cpp support/parameter.hpp \
    support/recycler.hpp \
    support/text.cpp support/text.hpp \
    support/ticks.hpp
