dnl Finds Open MPI and its internal headers.
dnl Sets MPI_CPPFLAGS and MPI_LIBS for MPI programs, and OMPI_CPPFLAGS for the C glue.
AC_DEFUN([QPCHAIN_OMPI], [
    AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=PREFIX],
        [build for the Open MPI installed there (default: the one in PATH)])])
    AC_ARG_WITH([ompi-source], [AS_HELP_STRING([--with-ompi-source=DIR],
        [take the internal headers that the installation lacks from this source tree])])
    AC_ARG_VAR([MPICC], [Open MPI's C compiler wrapper])
    AC_ARG_VAR([MPIRUN], [Open MPI's launcher])
    AS_CASE([$with_ompi],
        [''|yes], [qpchain_ompi_path=$PATH],
        [no], [AC_MSG_ERROR([qpchain is a part of Open MPI, and cannot be built without it])],
        [qpchain_ompi_path=`cd "$with_ompi/bin" 2>/dev/null && pwd` ||
            AC_MSG_ERROR([--with-ompi: there is no folder $with_ompi/bin])])
    QPCHAIN_OMPI_PROGRAM([MPICC], [mpicc])
    QPCHAIN_OMPI_PROGRAM([MPIRUN], [mpirun])
    AS_IF([test -n "$MPICC"], [
        MPI_CPPFLAGS=-DOMPI_SKIP_MPICXX
        for dir in `"$MPICC" --showme:incdirs`; do
            MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $dir"
        done
        MPI_LIBS=`"$MPICC" --showme:link`
        QPCHAIN_OMPI_RELEASE
        QPCHAIN_OMPI_HEADERS
        QPCHAIN_PMIX_COMPONENTS
    ], [test "$qpchain_ompi_path" = "$PATH"],
        [QPCHAIN_MISSING([Open MPI (or pass --with-ompi=PREFIX)], [libopenmpi-dev], [openmpi-devel])],
        [AC_MSG_ERROR([--with-ompi: Open MPI's mpicc is not in $qpchain_ompi_path])])
    AC_SUBST([MPI_CPPFLAGS])
    AC_SUBST([MPI_LIBS])
    AC_SUBST([OMPI_CPPFLAGS])
    QPCHAIN_OMPI_ATOMICS
])

dnl QPCHAIN_OMPI_PROGRAM(VARIABLE, NAME): from the first folder that has Open MPI's mpicc. So a
dnl loaded module wins over Debian's mpicc.openmpi, and that over an mpicc of MPICH's.
AC_DEFUN([QPCHAIN_OMPI_PROGRAM], [
    AC_MSG_CHECKING([for Open MPI's $2])
    qpchain_saved_ifs=$IFS
    IFS=:
    for dir in $qpchain_ompi_path; do
        for suffix in .openmpi ''; do
            AS_IF([test -z "$$1" && "$dir/mpicc$suffix" --showme:version 2>&1 | grep -q 'Open MPI'],
                [$1=$dir/$2$suffix])
        done
    done
    IFS=$qpchain_saved_ifs
    AC_MSG_RESULT([${$1:-no}])
])

AC_DEFUN([QPCHAIN_OMPI_RELEASE], [
    AC_MSG_CHECKING([which release of Open MPI that is])
    qpchain_ompi_release=`"$MPICC" --showme:version 2>&1 | sed -n 's/.*Open MPI \(@<:@0-9.@:>@*\).*/\1/p'`
    AC_MSG_RESULT([${qpchain_ompi_release:-none}])
    AS_CASE([$qpchain_ompi_release], [4.1.*|5.0.*], [],
        [AC_MSG_ERROR([qpchain needs Open MPI 4.1 or 5.0, and $MPICC is of ${qpchain_ompi_release:-another MPI}. Name another with --with-ompi=PREFIX.])])
])

dnl An installation's own headers come first, and the source tree only fills the gaps.
AC_DEFUN([QPCHAIN_OMPI_HEADERS], [
    OMPI_CPPFLAGS=$MPI_CPPFLAGS
    dnl Where --with-devel-headers puts them.
    for dir in `"$MPICC" --showme:incdirs`; do
        AS_IF([test -d "$dir/openmpi"], [OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter $dir/openmpi"])
    done
    AS_IF([test -n "$with_ompi_source" && test "x$with_ompi_source" != xno], [QPCHAIN_OMPI_SOURCE])
    dnl Open MPI 5 includes PMIx's header, which Debian keeps in a folder of its own.
    AS_CASE([$qpchain_ompi_release], [5.*], [
        for dir in `$PKG_CONFIG --cflags-only-I pmix 2>/dev/null | sed 's/-I//g'`; do
            OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter $dir"
        done])

    qpchain_saved_flags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS -idirafter $srcdir/component/ompi/compat"
    AC_MSG_CHECKING([for Open MPI's internal headers])
    AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include "ompi_config.h"
        #include "ompi/communicator/communicator.h"
        #include "ompi/mca/coll/base/coll_base_util.h"
        #include "ompi/mca/pml/pml.h"
        #include "ompi/op/op.h"]])], [AC_MSG_RESULT([yes])], [
        AC_MSG_RESULT([no])
        qpchain_complaint=`sed -n 's/.*error: //p' conftest.err | sed q`
        AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include "ompi_config.h"]])],
            [qpchain_step="Nothing in it needs configuring or building."],
            [qpchain_step="Run its ./configure (not make) with the options that
       \`ompi_info --config | grep 'Configure command'\` shows, and the same compilers."])
        qpchain_missing="$qpchain_missing
  Open MPI's internal headers ($qpchain_complaint):
    1. Unpack the source of Open MPI $qpchain_ompi_release, exactly that release. For a Debian or Ubuntu
       package, \`apt-get source openmpi\` does so.
    2. $qpchain_step
    3. Run this configure again, with --with-ompi-source=THAT_FOLDER.
    An Open MPI that was configured --with-devel-headers needs none of this."])
    CPPFLAGS=$qpchain_saved_flags
])

AC_DEFUN([QPCHAIN_OMPI_SOURCE], [
    AS_IF([test ! -f "$with_ompi_source/ompi/mca/coll/coll.h"],
        [AC_MSG_ERROR([--with-ompi-source: $with_ompi_source is not the top of an Open MPI source tree])])
    qpchain_source=`cd "$with_ompi_source" && pwd`
    qpchain_source_release=`sed -n 's/^major=//p; s/^minor=/./p; s/^release=/./p' "$qpchain_source/VERSION" | tr -d '\n'`
    AS_IF([test "$qpchain_source_release" != "$qpchain_ompi_release"],
        [AC_MSG_ERROR([--with-ompi-source: that is the source of Open MPI $qpchain_source_release, but $MPICC is of $qpchain_ompi_release. They must be the same release.])])
    dnl After the first four come the libraries that Open MPI bundles.
    for dir in . ompi/include opal/include orte/include \
        "$qpchain_source"/opal/mca/event/libevent*/libevent \
        "$qpchain_source"/opal/mca/event/libevent*/libevent/include \
        "$qpchain_source"/opal/mca/hwloc/hwloc*/hwloc/include \
        3rd-party/openpmix/include; do
        dir=$qpchain_source/${dir#"$qpchain_source"/}
        AS_IF([test -d "$dir"], [OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter $dir"])
    done
])

dnl For `qpchain run`. Empty if PMIx has all its components built in.
AC_DEFUN([QPCHAIN_PMIX_COMPONENTS], [
    PMIX_COMPONENT_DIR=
    for dir in `$PKG_CONFIG --variable=libdir pmix 2>/dev/null` `"$MPICC" --showme:libdirs`; do
        AS_IF([test -d "$dir/pmix"], [PMIX_COMPONENT_DIR=$dir/pmix])
    done
    AC_SUBST([PMIX_COMPONENT_DIR])
])

dnl Open MPI's free lists are inline, and on x86-64 use a 16-byte compare-and-swap. Sets OMPI_CFLAGS.
AC_DEFUN([QPCHAIN_OMPI_ATOMICS], [
    AC_MSG_CHECKING([whether $CC takes -mcx16])
    qpchain_saved_flags=$CFLAGS
    CFLAGS="$CFLAGS -Werror -mcx16"
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([[int probe;]])],
        [OMPI_CFLAGS=-mcx16; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
    CFLAGS=$qpchain_saved_flags
    AC_SUBST([OMPI_CFLAGS])
])
