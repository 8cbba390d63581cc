check_LTLIBRARIES += libverbs_checks.la
libverbs_checks_la_SOURCES = test/verbs/device_checks.cpp test/verbs/setup.hpp
verbs_test_libraries = libverbs_checks.la libtransport_contract.la libverbs_transport.la

# Needs a device, so in-guest runs it.
check_PROGRAMS += test/verbs/on_device
test_verbs_on_device_SOURCES = test/verbs/on_device.cpp
test_verbs_on_device_LDADD = $(verbs_test_libraries) libsupport.la $(VERBS_LIBS) $(HWLOC_LIBS)
EXTRA_DIST += test/verbs/in-guest

# The model stands in for all three libraries, so it needs their headers.
if HAVE_MLX5
if HAVE_EFA
check_LTLIBRARIES += libverbs_on_model.la
check_PROGRAMS += test/verbs/model_test test/verbs/mlx5_post_cost
TESTS += test/verbs/model_test
endif
endif
libverbs_on_model_la_SOURCES = test/verbs/on_model.cpp test/verbs/on_model.hpp
verbs_model_libraries = \
    libverbs_on_model.la $(verbs_test_libraries) libdevice_model.la libsupport.la $(HWLOC_LIBS)
test_verbs_model_test_SOURCES = \
    test/verbs/budget_cases.cpp \
    test/verbs/bulk_cases.cpp \
    test/verbs/cache_cases.cpp \
    test/verbs/fault_cases.cpp \
    test/verbs/heap_watch.cpp test/verbs/heap_watch.hpp \
    test/verbs/mlx5_cases.cpp \
    test/verbs/mode_cases.cpp \
    test/verbs/model_fixture.cpp \
    test/verbs/port_cases.cpp \
    test/verbs/site_cases.cpp
test_verbs_model_test_LDADD = libcase_runner.la $(verbs_model_libraries)
test_verbs_mlx5_post_cost_SOURCES = test/verbs/mlx5_post_cost.cpp
test_verbs_mlx5_post_cost_LDADD = $(verbs_model_libraries)
