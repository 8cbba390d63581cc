check_PROGRAMS += test/kernels/kernels_test
TESTS += test/kernels/kernels_test
test_kernels_kernels_test_SOURCES = test/kernels/half_cases.cpp test/kernels/kernels_test.cpp
test_kernels_kernels_test_LDADD = libkernels.la libcase_runner.la libsupport.la
