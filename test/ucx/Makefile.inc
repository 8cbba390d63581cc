if HAVE_UCX
check_PROGRAMS += test/ucx/ucx_test
TESTS += test/ucx/ucx_test
test_ucx_ucx_test_SOURCES = test/ucx/ucx_test.cpp
test_ucx_ucx_test_LDADD = libtransport_contract.la libucx_transport.la \
    libcase_runner.la libsupport.la $(UCX_LIBS)
endif
