noinst_LTLIBRARIES += libchain_build.la
libchain_build_la_SOURCES = \
    chain/build/access_history.cpp \
    chain/build/access_history.hpp \
    chain/build/chain_builder.cpp \
    chain/build/chain_builder.hpp \
    chain/build/region.hpp
