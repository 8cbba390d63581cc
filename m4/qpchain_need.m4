dnl Missing dependencies are collected, so that one run of configure names them all.

dnl QPCHAIN_MISSING(WHAT, DEBIAN-PACKAGE, RPM-PACKAGE)
AC_DEFUN([QPCHAIN_MISSING], [qpchain_missing="$qpchain_missing
  $1: install $2 (Debian, Ubuntu) or $3 (RHEL, SUSE)"])

dnl QPCHAIN_NEED_MODULE(PREFIX, PKG-CONFIG-MODULE, WHAT, DEBIAN-PACKAGE, RPM-PACKAGE)
AC_DEFUN([QPCHAIN_NEED_MODULE],
    [PKG_CHECK_MODULES([$1], [$2], [], [QPCHAIN_MISSING([$3], [$4], [$5])])])

AC_DEFUN([QPCHAIN_REPORT_MISSING],
    [AS_IF([test -n "$qpchain_missing"], [AC_MSG_ERROR([missing:$qpchain_missing])])])

AC_DEFUN([QPCHAIN_CXX20], [
    AC_LANG_PUSH([C++])
    qpchain_saved_flags=$CXXFLAGS
    CXXFLAGS="$CXXFLAGS -std=c++20"
    dnl GCC 10 takes the option, but its library lacks this.
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([#include <bit>], [return std::bit_cast<int>(0U);])], [],
        [QPCHAIN_MISSING([a C++20 compiler, such as GCC 11 or later], [g++], [gcc-c++])])
    CXXFLAGS=$qpchain_saved_flags
    AC_LANG_POP([C++])
])
