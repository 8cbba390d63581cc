dnl QPCHAIN_VERBS_VENDOR(NAME, PREFIX, MODULE, WHAT): an optional library of rdma-core's.
AC_DEFUN([QPCHAIN_VERBS_VENDOR], [
    AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $4 (default: build if found)])])
    qpchain_have_$1=no
    AS_IF([test "x$with_$1" != xno],
        [PKG_CHECK_MODULES([$2], [$3], [qpchain_have_$1=yes],
            [AS_IF([test "x$with_$1" = xyes],
                [QPCHAIN_MISSING([$4], [libibverbs-dev], [rdma-core-devel])])])])
    AS_IF([test $qpchain_have_$1 = yes], [
        AC_DEFINE([QPCHAIN_HAVE_$2], [1], [Define to build $4.])
        VERBS_CFLAGS="$VERBS_CFLAGS $$2_CFLAGS"
        VERBS_LIBS="$$2_LIBS $VERBS_LIBS"])
    AM_CONDITIONAL([HAVE_$2], [test $qpchain_have_$1 = yes])
])

dnl Finds rdma-core. Sets VERBS_CFLAGS and VERBS_LIBS, and the conditionals HAVE_MLX5 and HAVE_EFA.
AC_DEFUN([QPCHAIN_VERBS], [
    QPCHAIN_NEED_MODULE([VERBS], [libibverbs >= 1.13], [rdma-core 35 or later], [libibverbs-dev],
        [rdma-core-devel])
    QPCHAIN_VERBS_VENDOR([mlx5], [MLX5], [libmlx5], [mlx5 direct posting])
    QPCHAIN_VERBS_VENDOR([efa], [EFA], [libefa], [EFA SRD])
])
