noinst_LTLIBRARIES += libchain_build.la
libchain_build_la_SOURCES = \
    chain/build/access_history.cpp \
    chain/build/access_history.hpp \
    chain/build/chain_builder.cpp \
    chain/build/chain_builder.hpp \
    chain/build/matching.hpp \
    chain/build/region.hpp

noinst_LTLIBRARIES += libchain_check.la
libchain_check_la_SOURCES = \
    chain/build/check/checker.hpp \
    chain/build/check/deadlock.cpp \
    chain/build/check/fault.hpp \
    chain/build/check/races.cpp \
    chain/build/check/structure.cpp \
    chain/build/check/symbols.cpp \
    chain/build/check/symbols.hpp \
    chain/build/check/values.cpp
