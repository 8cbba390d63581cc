dnl Finds the MPI library, and decides which front ends to build.
dnl Sets MPI_CPPFLAGS and MPI_LIBS for MPI programs, and the conditionals COMPONENT and PRELOAD.
AC_DEFUN([QPCHAIN_MPI], [
    AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=PREFIX],
        [build both front ends for the Open MPI installed there])])
    AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi=PREFIX],
        [build the preload library alone, for any MPI installed there, or for that mpicc])])
    AC_ARG_ENABLE([preload], [AS_HELP_STRING([--disable-preload], [build the component alone])])
    AC_ARG_VAR([MPICC], [the MPI library's C compiler wrapper])
    AC_ARG_VAR([MPIRUN], [the MPI library's launcher])

    dnl Without one of these options, the component is built if it can be.
    qpchain_component=if_possible
    AS_IF([test "x$enable_preload" = xno || test -n "$with_ompi_source"], [qpchain_component=required])
    AS_CASE([$with_ompi], [''], [], [no], [qpchain_component=unwanted], [qpchain_component=required])
    AS_CASE([$with_mpi,$qpchain_component],
        [,*], [],
        [no,*], [AC_MSG_ERROR([qpchain cannot be built without MPI])],
        [*,required], [AC_MSG_ERROR([--with-mpi builds the preload library alone; for the component, use --with-ompi=PREFIX instead])],
        [qpchain_component=unwanted])
    AS_IF([test "x$enable_preload,$with_ompi" = xno,no],
        [AC_MSG_ERROR([--disable-preload and --without-ompi leave no front end])])

    QPCHAIN_MPI_PROGRAMS
    qpchain_why_no_component=
    AS_IF([test -n "$MPICC$qpchain_mpi_flags"], [
        QPCHAIN_MPI_FLAGS
        QPCHAIN_MPI_NAME
        AS_IF([test $qpchain_component = unwanted],
            [qpchain_why_no_component="it is not asked for."], [QPCHAIN_OMPI])
    ], [QPCHAIN_MISSING([an MPI library (or pass --with-mpi=PREFIX)], [libopenmpi-dev], [openmpi-devel])])
    AS_IF([test $qpchain_component = required && test -n "$qpchain_why_no_component"],
        [qpchain_missing="$qpchain_missing
  the component cannot be built, because $qpchain_why_no_component"])

    AS_IF([test -z "$qpchain_why_no_component"],
        [AC_DEFINE([QPCHAIN_HAVE_COMPONENT], [1], [The Open MPI component is built.])])
    AS_IF([test "x$enable_preload" != xno],
        [AC_DEFINE([QPCHAIN_HAVE_PRELOAD], [1], [The preload library is built.])])
    AM_CONDITIONAL([COMPONENT], [test -z "$qpchain_why_no_component"])
    AM_CONDITIONAL([PRELOAD], [test "x$enable_preload" != xno])
])

dnl From the first folder that has an mpicc, so that a loaded module wins over the system's MPI.
dnl Debian keeps several in one folder, each with a suffix.
AC_DEFUN([QPCHAIN_MPI_PROGRAMS], [
    qpchain_mpi_flags=
    qpchain_mpi_option=--with-mpi
    qpchain_mpi_prefix=$with_mpi
    qpchain_suffixes="'' .openmpi .mpich"
    AS_IF([test $qpchain_component != unwanted], [
        qpchain_mpi_option=--with-ompi
        qpchain_mpi_prefix=$with_ompi
        qpchain_suffixes=".openmpi '' .mpich"])
    qpchain_mpi_path=$PATH
    AS_CASE([$qpchain_mpi_prefix], [''|yes], [qpchain_mpi_prefix=], [
        AS_IF([test -d "$qpchain_mpi_prefix"], [
            qpchain_mpi_prefix=`cd "$qpchain_mpi_prefix" && pwd`
            qpchain_mpi_path=$qpchain_mpi_prefix/bin],
            [command -v "$qpchain_mpi_prefix" >/dev/null], [MPICC=$qpchain_mpi_prefix],
            [AC_MSG_ERROR([$qpchain_mpi_option: there is no folder $qpchain_mpi_prefix])])])

    AC_MSG_CHECKING([for mpicc])
    qpchain_saved_ifs=$IFS
    IFS=:
    for dir in $qpchain_mpi_path; do
        eval "set -- $qpchain_suffixes"
        for suffix; do
            AS_IF([test -z "$MPICC" && test -x "$dir/mpicc$suffix"], [
                AS_IF([test $qpchain_component != required ||
                       "$dir/mpicc$suffix" --showme:version 2>&1 | grep -q 'Open MPI'],
                    [MPICC=$dir/mpicc$suffix])])
        done
    done
    IFS=$qpchain_saved_ifs
    AC_MSG_RESULT([${MPICC:-no}])

    AS_IF([test -n "$MPICC"], [
        qpchain_wrapper=`command -v "$MPICC"` || AC_MSG_ERROR([MPICC: there is no program $MPICC])
        dir=`AS_DIRNAME(["$qpchain_wrapper"])`
        dir=`cd "$dir" && pwd`
        MPICC=$dir/${qpchain_wrapper##*/}
        AC_MSG_CHECKING([for mpirun])
        dnl Debian's mpirun need not belong to the same library as its mpicc.
        suffix=
        AS_IF([test "$MPICC" -ef "$dir/mpicc.mpich"], [suffix=.mpich],
            [test "$MPICC" -ef "$dir/mpicc.openmpi"], [suffix=.openmpi])
        for name in mpirun$suffix mpiexec$suffix; do
            AS_IF([test -z "$MPIRUN" && test -x "$dir/$name"], [MPIRUN=$dir/$name])
        done
        AC_MSG_RESULT([${MPIRUN:-no}])
    ], [test $qpchain_component = required && test -n "$qpchain_mpi_prefix"],
        [AC_MSG_ERROR([--with-ompi: Open MPI's mpicc is not in $qpchain_mpi_path])],
        [test -n "$qpchain_mpi_prefix"], [QPCHAIN_MPI_WITHOUT_WRAPPER])
])

AC_DEFUN([QPCHAIN_MPI_WITHOUT_WRAPPER], [
    for dir in lib64 lib; do
        for name in mpich mpi; do
            AS_IF([test -f "$qpchain_mpi_prefix/include/mpi.h" && test -f "$qpchain_mpi_prefix/$dir/lib$name.so"],
                [qpchain_mpi_flags="-I$qpchain_mpi_prefix/include -L$qpchain_mpi_prefix/$dir -l$name"])
        done
    done
    AS_IF([test -z "$qpchain_mpi_flags"],
        [AC_MSG_ERROR([--with-mpi: $qpchain_mpi_prefix has neither bin/mpicc, nor include/mpi.h and lib/libmpi.so])])
])

dnl Open MPI's wrapper and MPICH's both print their command for -show.
AC_DEFUN([QPCHAIN_MPI_FLAGS], [
    AS_IF([test -n "$MPICC"], [qpchain_mpi_flags=`"$MPICC" -show 2>/dev/null | tr -d "\"'"`])
    MPI_CPPFLAGS="-DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX"
    MPI_LIBS=
    for flag in $qpchain_mpi_flags; do
        AS_CASE([$flag],
            [-I/usr/include], [],
            [-I*], [MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem ${flag@%:@-I}"],
            [-L/usr/lib*|-L/lib*], [MPI_LIBS="$MPI_LIBS $flag"],
            [-L*], [MPI_LIBS="$MPI_LIBS $flag -R${flag@%:@-L}"],
            [-l*|-Wl,*|-pthread], [MPI_LIBS="$MPI_LIBS $flag"])
    done
    AC_SUBST([MPI_CPPFLAGS])
    AC_SUBST([MPI_LIBS])
])

dnl Sets MPI_NAME, such as "Open MPI 4.1.4" or "MPICH 4.0.2".
AC_DEFUN([QPCHAIN_MPI_NAME], [
    AC_MSG_CHECKING([which MPI library that is])
    qpchain_saved_flags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $MPI_CPPFLAGS"
    AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <mpi.h>
        #if MPI_VERSION < 3
        #error it predates MPI 3.0
        #elif defined OPEN_MPI
        qpchain_name "Open MPI " OMPI_MAJOR_VERSION "." OMPI_MINOR_VERSION "." OMPI_RELEASE_VERSION
        #elif defined MPICH_VERSION
        qpchain_name "MPICH " MPICH_VERSION
        #else
        qpchain_name "MPI " MPI_VERSION "." MPI_SUBVERSION
        #endif]])],
        [MPI_NAME=`sed -n '/^#/d; /qpchain_name/,$p' conftest.i | tr -d ' \n"' |
            sed 's/qpchain_name//; s/OpenMPI/Open MPI/; s/@<:@0-9@:>@/ &/'`],
        [AC_MSG_RESULT([none])
         AC_MSG_ERROR([${MPICC:-$qpchain_mpi_prefix} gives no mpi.h to build with: `sed -n 's/.*error: //p' conftest.err | sed q`])])
    CPPFLAGS=$qpchain_saved_flags
    AC_MSG_RESULT([$MPI_NAME])
    AC_SUBST([MPI_NAME])
    AC_DEFINE_UNQUOTED([QPCHAIN_MPI_LIBRARY], ["$MPI_NAME"], [The MPI library and its release.])
])

AC_DEFUN([QPCHAIN_REPORT_FRONT_ENDS], [
    AS_IF([test -n "$qpchain_why_no_component"],
        [AC_MSG_NOTICE([building the preload library alone, for $MPI_NAME.
  The Open MPI component is left out, because $qpchain_why_no_component])],
        [test "x$enable_preload" = xno], [AC_MSG_NOTICE([building the component alone, for $MPI_NAME])],
        [AC_MSG_NOTICE([building the component and the preload library, for $MPI_NAME])])
])
