ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(top_srcdir) $(VERBS_CFLAGS) $(UCX_CFLAGS) $(HWLOC_CFLAGS) $(JSON_CFLAGS) \
    $(CMOCKA_CFLAGS)
AM_CFLAGS = -std=gnu11 $(WARNING_FLAGS) -fvisibility=hidden -pthread
# Fused multiply-add would make a product's bits depend on the CPU that computed it. Reading two
# fields in one vector load stalls the fast path until the stores that wrote them have drained.
AM_CXXFLAGS = -std=c++20 $(WARNING_FLAGS) -fvisibility=hidden -ffp-contract=off \
    -fno-tree-slp-vectorize -pthread

EXTRA_DIST = LICENSE README.md autogen.sh debian docs scripts .clang-format .clang-tidy .shellcheckrc
CLEANFILES =
noinst_HEADERS =
noinst_LTLIBRARIES =
bin_PROGRAMS =
EXTRA_PROGRAMS =
check_LTLIBRARIES =
check_PROGRAMS =
TESTS =

# One library a layer. A program names the layers it needs, top first.
include support/Makefile.inc
include transport/Makefile.inc
include qp-setup/Makefile.inc
include chain/Makefile.inc
include engine/Makefile.inc
include collectives/Makefile.inc
include core/Makefile.inc
if COMPONENT
include component/Makefile.inc
endif
if PRELOAD
include pmpi/Makefile.inc
endif
include packaging/Makefile.inc
include tools/Makefile.inc
include bench/Makefile.inc
if TESTS_ENABLED
include test/Makefile.inc
endif
