dnl Finds rdma-core. Sets VERBS_CFLAGS and VERBS_LIBS.
AC_DEFUN([QPCHAIN_VERBS], [
    QPCHAIN_NEED_MODULE([VERBS], [libibverbs], [rdma-core], [libibverbs-dev], [rdma-core-devel])
])
