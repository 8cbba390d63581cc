noinst_LTLIBRARIES += libengine.la
libengine_la_SOURCES = \
    engine/host/engine.cpp \
    engine/host/engine.hpp \
    engine/host/envelope.hpp \
    engine/host/executor.cpp \
    engine/host/executor.hpp \
    engine/host/host.hpp \
    engine/host/matching.cpp \
    engine/host/options.hpp \
    engine/host/plan.cpp \
    engine/host/plan.hpp \
    engine/host/progress_thread.cpp \
    engine/host/progress_thread.hpp \
    engine/host/run.cpp \
    engine/host/run.hpp \
    engine/host/run_failure.cpp \
    engine/host/run_send.cpp \
    engine/host/run_tagged.cpp \
    engine/host/run_wait.cpp \
    engine/host/run_zero_copy.cpp \
    engine/host/straight_line.cpp \
    engine/host/slot_line.hpp \
    engine/host/straight_line.hpp \
    engine/host/stream.cpp \
    engine/host/stream.hpp \
    engine/host/task_state.hpp \
    engine/host/workspace.cpp engine/host/workspace.hpp
