AC_PREREQ([2.69])
m4_define([qpchain_major], [0])
m4_define([qpchain_minor], [1])
m4_define([qpchain_patch], [0])
AC_INIT([qpchain], [qpchain_major.qpchain_minor.qpchain_patch])
dnl Autoconf removes a core dump after each check, and at its exit. That fails on the folder core/,
dnl and configure then leaves its temporary files behind.
rm() {
    for qpchain_word; do
        shift
        test "$qpchain_word" = core || set -- "$@" "$qpchain_word"
    done
    command rm "$@"
}
AC_CONFIG_SRCDIR([chain/chain.hpp])
AC_CONFIG_AUX_DIR([autotools])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([qpchain_config.h:config.h.in])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_DEFINE([QPCHAIN_MAJOR], [qpchain_major], [The release's first number.])
AC_DEFINE([QPCHAIN_MINOR], [qpchain_minor], [The release's second number.])
AC_DEFINE([QPCHAIN_PATCH], [qpchain_patch], [The release's third number.])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
dnl Everything is position-independent and compiled once, for the component and the tools alike.
LT_INIT([disable-static pic-only])
PKG_PROG_PKG_CONFIG

QPCHAIN_CXX20
QPCHAIN_MPI
QPCHAIN_VERBS
QPCHAIN_UCX
AC_SEARCH_LIBS([dlopen], [dl])
QPCHAIN_NEED_MODULE([HWLOC], [hwloc >= 2.0], [hwloc], [libhwloc-dev], [hwloc-devel])
QPCHAIN_NEED_MODULE([JSON], [nlohmann_json >= 3.9], [nlohmann-json], [nlohmann-json3-dev],
    [json-devel])

AC_ARG_ENABLE([tests],
    [AS_HELP_STRING([--disable-tests], [build without the tests, which need CMocka])])
AS_IF([test "x$enable_tests" != xno],
    [QPCHAIN_NEED_MODULE([CMOCKA], [cmocka], [CMocka (or pass --disable-tests)],
        [libcmocka-dev], [libcmocka-devel])])
AM_CONDITIONAL([TESTS_ENABLED], [test "x$enable_tests" != xno])

dnl Not the default, because GCC's optimiser gives false warnings that vary with its release and options.
AC_ARG_ENABLE([werror],
    [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors, as scripts/check does])])
WARNING_FLAGS="-Wall -Wextra"
AS_IF([test "x$enable_werror" = xyes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])

QPCHAIN_REPORT_MISSING
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
QPCHAIN_REPORT_FRONT_ENDS
