check_LTLIBRARIES += librandom_calls.la
librandom_calls_la_SOURCES = \
    test/collectives/call_terms.cpp test/collectives/call_terms.hpp \
    test/collectives/random_calls.cpp test/collectives/random_calls.hpp

check_PROGRAMS += test/collectives/collectives_test
TESTS += test/collectives/collectives_test
test_collectives_collectives_test_SOURCES = \
    test/collectives/algorithm_test.cpp \
    test/collectives/builder_test.cpp \
    test/collectives/checker_test.cpp \
    test/collectives/choice_test.cpp \
    test/collectives/program_test.cpp \
    test/collectives/inspect_test.cpp
test_collectives_collectives_test_LDADD = \
    librandom_calls.la libinspect.la libcollectives.la libchain_builder.la libcase_runner.la libsupport.la
