# For clang's libFuzzer; the asan stage of scripts/check builds and runs them.
EXTRA_PROGRAMS += test/fuzz/parameters test/fuzz/wire
test_fuzz_parameters_SOURCES = test/fuzz/parameters.cpp
test_fuzz_parameters_LDFLAGS = -fsanitize=fuzzer
test_fuzz_parameters_LDADD = $(SETTINGS_LIBS)
test_fuzz_wire_SOURCES = test/fuzz/wire.cpp
test_fuzz_wire_LDFLAGS = -fsanitize=fuzzer
test_fuzz_wire_LDADD = $(harness_libraries) $(verbs_model_libraries)
EXTRA_DIST += test/fuzz/parameters.dict
