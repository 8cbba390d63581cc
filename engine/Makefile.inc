noinst_LTLIBRARIES += libengine.la
libengine_la_SOURCES = \
    engine/engine.cpp \
    engine/engine.hpp \
    engine/executor.hpp \
    engine/fixed_members.hpp \
    engine/host/call_buffers.cpp \
    engine/host/call_buffers.hpp \
    engine/host/eager_message.hpp \
    engine/host/envelope.hpp \
    engine/host/failure_reporter.cpp \
    engine/host/failure_reporter.hpp \
    engine/host/flow_control.cpp \
    engine/host/flow_control.hpp \
    engine/host/host_executor.cpp \
    engine/host/host_executor.hpp \
    engine/host/host_plan.cpp \
    engine/host/host_plan.hpp \
    engine/host/executor_state.hpp \
    engine/host/inline_path.hpp \
    engine/host/local_task.hpp \
    engine/host/matcher.cpp \
    engine/host/matcher.hpp \
    engine/host/progress_thread.cpp \
    engine/host/progress_thread.hpp \
    engine/host/registrations.cpp \
    engine/host/registrations.hpp \
    engine/host/run.cpp \
    engine/host/run.hpp \
    engine/host/scheduler.cpp \
    engine/host/scheduler.hpp \
    engine/host/sink.cpp \
    engine/host/sink.hpp \
    engine/host/stream.cpp \
    engine/host/stream.hpp \
    engine/host/task_handler.cpp \
    engine/host/task_handler.hpp \
    engine/host/user_reduction.cpp \
    engine/host/user_reduction.hpp \
    engine/nic/agreement.cpp \
    engine/nic/agreement.hpp \
    engine/nic/nic_executor.cpp \
    engine/nic/nic_executor.hpp \
    engine/nic/nic_plan.hpp \
    engine/nic/nic_stream.cpp \
    engine/nic/nic_stream.hpp \
    engine/nic/queue_set.cpp \
    engine/nic/queue_set.hpp \
    engine/options.hpp \
    engine/runtime.hpp \
    engine/stall_timer.hpp \
    engine/host/bundle_task.hpp \
    engine/host/node_board.hpp \
    engine/host/protocols/attach.hpp \
    engine/host/protocols/board.cpp \
    engine/host/protocols/board.hpp \
    engine/host/protocols/eager.hpp \
    engine/host/protocols/fragments.hpp \
    engine/host/protocols/pipelined_copy.hpp \
    engine/host/protocols/protocol.hpp \
    engine/host/protocols/rdma_write.hpp \
    engine/host/protocols/rendezvous.cpp \
    engine/host/protocols/rendezvous.hpp \
    engine/host/protocols/signal.hpp \
    engine/host/protocols/tagged.hpp

noinst_LTLIBRARIES += libkernels.la
libkernels_la_SOURCES = \
    engine/host/kernels/half_formats.hpp engine/host/kernels/half_kernels.inc \
    engine/host/kernels/kernels.cpp \
    engine/host/kernels/kernels.hpp \
    engine/host/kernels/scalar_kernels.hpp \
    engine/host/kernels/vector_kernels.inc
