check_PROGRAMS += test/tools/tools_test
TESTS += test/tools/tools_test
test_tools_tools_test_SOURCES = test/tools/tools_test.cpp test/tools/tuning_cases.cpp
test_tools_tools_test_LDADD = libcase_runner.la $(tools_layers)

# Runs the built commands, some under mpirun.
TESTS += test/tools/commands_test
EXTRA_DIST += test/tools/commands_test test/tools/faulty_allreduce.c test/tools/tuned-v1.conf \
    test/tools/command_test.py

# Profiles, traces and what reads them, through both front ends.
TESTS += test/tools/profile_test
EXTRA_DIST += test/tools/profile_test test/tools/profiled.c test/tools/profile-v1.json
