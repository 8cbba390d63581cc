check_PROGRAMS += test/tools/tools_test
TESTS += test/tools/tools_test
test_tools_tools_test_SOURCES = test/tools/tools_test.cpp
test_tools_tools_test_LDADD = libcase_runner.la $(tools_layers)

# Runs the built commands, some under mpirun.
TESTS += test/tools/commands_test
EXTRA_DIST += test/tools/commands_test test/tools/faulty_allreduce.c test/tools/tuned-v1.conf
