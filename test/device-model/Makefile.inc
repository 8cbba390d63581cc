# Link it before anything that brings in the real rdma-core libraries.
check_LTLIBRARIES += libdevice_model.la
libdevice_model_la_SOURCES = \
    test/device-model/completion_queue.cpp \
    test/device-model/device.cpp \
    test/device-model/device_model.hpp \
    test/device-model/efa.cpp \
    test/device-model/events.cpp \
    test/device-model/execution.cpp \
    test/device-model/fabric.cpp \
    test/device-model/memory.cpp \
    test/device-model/mlx5.cpp \
    test/device-model/mlx5_rings.cpp \
    test/device-model/mlx5_rings.hpp \
    test/device-model/objects.hpp \
    test/device-model/posting.cpp \
    test/device-model/queue_pair.cpp \
    test/device-model/queue_pair_state.cpp \
    test/device-model/receive_queue.cpp \
    test/device-model/scheduler.cpp

check_PROGRAMS += test/device-model/model_test
TESTS += test/device-model/model_test
test_device_model_model_test_SOURCES = \
    test/device-model/connection_test.cpp \
    test/device-model/fabric_test.cpp \
    test/device-model/mlx5_test.cpp \
    test/device-model/test_ends.cpp test/device-model/test_ends.hpp
test_device_model_model_test_LDADD = libdevice_model.la libcase_runner.la libsupport.la
EXTRA_DIST += test/device-model/README.md
