noinst_LTLIBRARIES += libengine.la
libengine_la_SOURCES = \
    chain/engine/engine.cpp \
    chain/engine/engine.hpp \
    chain/engine/envelope.hpp \
    chain/engine/executor.cpp \
    chain/engine/executor.hpp \
    chain/engine/host.hpp \
    chain/engine/matching.cpp \
    chain/engine/options.hpp \
    chain/engine/plan.cpp \
    chain/engine/plan.hpp \
    chain/engine/progress_thread.cpp \
    chain/engine/progress_thread.hpp \
    chain/engine/run.cpp \
    chain/engine/run.hpp \
    chain/engine/run_failure.cpp \
    chain/engine/run_send.cpp \
    chain/engine/run_tagged.cpp \
    chain/engine/run_wait.cpp \
    chain/engine/run_zero_copy.cpp \
    chain/engine/straight_line.cpp \
    chain/engine/slot_line.hpp \
    chain/engine/straight_line.hpp \
    chain/engine/stream.cpp \
    chain/engine/stream.hpp \
    chain/engine/task_state.hpp \
    chain/engine/workspace.cpp chain/engine/workspace.hpp
