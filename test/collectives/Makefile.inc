check_PROGRAMS += test/collectives/collectives_test
TESTS += test/collectives/collectives_test
test_collectives_collectives_test_SOURCES = \
    test/collectives/algorithm_test.cpp \
    test/collectives/builder_test.cpp \
    test/collectives/checker_test.cpp \
    test/collectives/choice_test.cpp \
    test/collectives/inspect_test.cpp \
    test/collectives/main.cpp \
    test/collectives/random_calls.cpp \
    test/collectives/random_calls.hpp \
    test/collectives/suites.hpp
test_collectives_collectives_test_LDADD = \
    libinspect.la libcollectives.la libchain_build.la libsupport.la $(CMOCKA_LIBS)
