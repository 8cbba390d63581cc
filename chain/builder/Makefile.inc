noinst_LTLIBRARIES += libchain_builder.la
libchain_builder_la_SOURCES = \
    chain/builder/access_history.cpp \
    chain/builder/access_history.hpp \
    chain/builder/chain_builder.cpp \
    chain/builder/chain_builder.hpp \
    chain/builder/matching.hpp \
    chain/nic/compiler.cpp \
    chain/nic/lowering.cpp \
    chain/nic/lowering.hpp \
    chain/nic/work_program.hpp \
    chain/builder/region.hpp

noinst_LTLIBRARIES += libchain_check.la
libchain_check_la_SOURCES = \
    chain/check/checker.hpp \
    chain/check/deadlock.cpp \
    chain/check/fault.hpp \
    chain/check/queues.cpp \
    chain/nic/work_graph.cpp \
    chain/nic/work_graph.hpp \
    chain/check/races.cpp \
    chain/check/structure.cpp \
    chain/check/symbols.cpp \
    chain/check/symbols.hpp \
    chain/check/values.cpp
