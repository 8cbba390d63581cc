dnl Finds Open MPI and its internal headers.
dnl Sets MPI_CPPFLAGS and MPI_LIBS for MPI programs, and OMPI_CPPFLAGS for the C glue.
AC_DEFUN([QPCHAIN_OMPI], [
    AC_ARG_VAR([MPICC], [Open MPI's C compiler wrapper])
    AC_PATH_PROGS([MPICC], [mpicc.openmpi mpicc])
    AC_ARG_VAR([MPIRUN], [Open MPI's launcher])
    AC_PATH_PROGS([MPIRUN], [mpirun.openmpi mpirun])
    AS_IF([test -n "$MPICC" && "$MPICC" --showme:version >/dev/null 2>&1], [
        MPI_CPPFLAGS=-DOMPI_SKIP_MPICXX
        for dir in `"$MPICC" --showme:incdirs`; do
            MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $dir"
        done
        MPI_LIBS=`"$MPICC" --showme:link`
        OMPI_CPPFLAGS=$MPI_CPPFLAGS
        qpchain_saved_flags=$CPPFLAGS
        CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS"
        AC_CHECK_HEADER([ompi/mca/coll/coll.h], [],
            [QPCHAIN_MISSING([Open MPI's internal headers], [libopenmpi-dev],
                [an Open MPI configured --with-devel-headers])],
            [#include "ompi_config.h"])
        CPPFLAGS=$qpchain_saved_flags
    ], [QPCHAIN_MISSING([Open MPI], [libopenmpi-dev], [openmpi-devel])])
    AC_SUBST([MPI_CPPFLAGS])
    AC_SUBST([MPI_LIBS])
    AC_SUBST([OMPI_CPPFLAGS])
])
