dnl Finds UCX, which is optional. Sets UCX_CFLAGS, UCX_LIBS for the tests, and UCX_RUNPATH, which
dnl lets dlopen find a UCX outside the system's folders.
AC_DEFUN([QPCHAIN_UCX], [
    AC_ARG_WITH([ucx], [AS_HELP_STRING([--without-ucx], [build without the ucx transport])])
    have_ucx=no
    AS_IF([test "x$with_ucx" != xno], [
        PKG_CHECK_MODULES([UCX], [ucx >= 1.13], [have_ucx=yes], [
            AS_IF([test "x$with_ucx" = xyes],
                [QPCHAIN_MISSING([UCX 1.13 or later], [libucx-dev], [ucx-devel])])])])
    AS_IF([test $have_ucx = yes], [AC_DEFINE([QPCHAIN_HAVE_UCX], [1], [The ucx transport is built.])])
    UCX_RUNPATH=
    for qpchain_flag in $UCX_LIBS; do
        AS_CASE([$qpchain_flag], [-L*], [UCX_RUNPATH="$UCX_RUNPATH -R${qpchain_flag@%:@-L}"])
    done
    AC_SUBST([UCX_RUNPATH])
    AM_CONDITIONAL([HAVE_UCX], [test $have_ucx = yes])
])
