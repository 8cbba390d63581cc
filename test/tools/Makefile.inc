check_PROGRAMS += test/tools/tuning_test
TESTS += test/tools/tuning_test
test_tools_tuning_test_SOURCES = test/tools/tuning_test.cpp
test_tools_tuning_test_LDADD = $(tools_layers) $(CMOCKA_LIBS)
