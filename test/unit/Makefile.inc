check_LTLIBRARIES += libunit_harness.la
libunit_harness_la_SOURCES = \
    test/unit/harness/cluster.cpp test/unit/harness/cluster.hpp \
    test/unit/harness/dice.hpp \
    test/unit/harness/exercise.cpp test/unit/harness/exercise.hpp \
    test/unit/harness/heap.hpp \
    test/unit/harness/loose_wires.cpp test/unit/harness/loose_wires.hpp \
    test/unit/harness/oob_network.hpp \
    test/unit/harness/schedule.cpp test/unit/harness/schedule.hpp
harness_libraries = libunit_harness.la librandom_calls.la libinspect.la libengine.la libkernels.la \
    libcollectives.la libchain_builder.la libqp_setup.la libshm_transport.la libpml_transport.la

check_LTLIBRARIES += libcase_runner.la
libcase_runner_la_SOURCES = test/unit/harness/cases.cpp test/unit/harness/cases.hpp
libcase_runner_la_LIBADD = $(CMOCKA_LIBS)

check_PROGRAMS += test/unit/engine_test test/unit/threads_test
TESTS += test/unit/engine_test test/unit/threads_test
test_unit_engine_test_SOURCES = test/unit/harness/heap.cpp \
    test/unit/board_cases.cpp \
    test/unit/collective_cases.cpp \
    test/unit/core_cases.cpp test/unit/harness/toy_mpi.hpp \
    test/unit/fault_cases.cpp \
    test/unit/lateness_cases.cpp \
    test/unit/resource_cases.cpp \
    test/unit/scheduler_cases.cpp \
    test/unit/settings_cases.cpp \
    test/unit/transport_cases.cpp
test_unit_engine_test_LDADD = \
    $(harness_libraries) libtransport_contract.la libcase_runner.la $(CORE_LIBS)
test_unit_threads_test_SOURCES = test/unit/thread_cases.cpp \
    test/unit/harness/one_address.cpp test/unit/harness/one_address.hpp
test_unit_threads_test_LDFLAGS = -Wl,--wrap=mmap,--wrap=munmap
test_unit_threads_test_LDADD = $(harness_libraries) libcase_runner.la libsupport.la

if HAVE_MLX5
if HAVE_EFA
check_PROGRAMS += test/unit/device_test
TESTS += test/unit/device_test
endif
endif
test_unit_device_test_SOURCES = test/unit/harness/heap.cpp test/unit/device_cases.cpp \
    test/unit/device_cluster.hpp test/unit/device_path_cases.cpp test/unit/nic_cases.cpp \
    test/unit/nic_cluster.hpp test/unit/nic_fault_cases.cpp
test_unit_device_test_LDADD = $(harness_libraries) libcase_runner.la $(verbs_model_libraries)
