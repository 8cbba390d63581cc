check_LTLIBRARIES += libverbs_checks.la
libverbs_checks_la_SOURCES = test/verbs/device_checks.cpp test/verbs/setup.hpp
verbs_test_libraries = libverbs_checks.la libtransport_contract.la libverbs_transport.la

# Needs a device, so in-guest runs it.
check_PROGRAMS += test/verbs/on_device
test_verbs_on_device_SOURCES = test/verbs/on_device.cpp
test_verbs_on_device_LDADD = $(verbs_test_libraries) libsupport.la $(VERBS_LIBS) $(HWLOC_LIBS)
EXTRA_DIST += test/verbs/in-guest
