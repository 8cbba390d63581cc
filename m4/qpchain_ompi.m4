dnl Finds the internal headers of the Open MPI that $MPICC belongs to. Sets OMPI_CPPFLAGS for the C
dnl glue, or else qpchain_why_no_component, which follows the word "because".
AC_DEFUN([QPCHAIN_OMPI], [
    AC_ARG_WITH([ompi-source], [AS_HELP_STRING([--with-ompi-source=DIR],
        [take the internal headers that the installation lacks from this source tree])])
    qpchain_ompi_release=${MPI_NAME@%:@Open MPI }
    AS_CASE([$MPI_NAME], ["Open MPI 4.1."*|"Open MPI 5.0."*|"Open MPI 6.0."*], [
        QPCHAIN_OMPI_HEADERS
        QPCHAIN_PMIX_COMPONENTS
        QPCHAIN_OMPI_ATOMICS
    ], [qpchain_why_no_component="it needs Open MPI 4.1, 5.0 or 6.0, and $MPICC is of $MPI_NAME."])
    AC_SUBST([OMPI_CPPFLAGS])
])

dnl An installation's own headers come first, and the source tree only fills the gaps.
AC_DEFUN([QPCHAIN_OMPI_HEADERS], [
    OMPI_CPPFLAGS=$MPI_CPPFLAGS
    dnl Where --with-devel-headers puts them.
    for dir in `"$MPICC" --showme:incdirs`; do
        AS_IF([test -d "$dir/openmpi"], [OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter $dir/openmpi"])
    done
    AS_IF([test -n "$with_ompi_source" && test "x$with_ompi_source" != xno], [QPCHAIN_OMPI_SOURCE])
    dnl From 5.0, Open MPI includes PMIx's header, which Debian keeps in a folder of its own.
    AS_CASE([$qpchain_ompi_release], [5.*|6.*], [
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
        qpchain_why_no_component="Open MPI's internal headers are missing
  ($qpchain_complaint). To build it:
    1. Unpack the source of Open MPI $qpchain_ompi_release, exactly that release. For a Debian or Ubuntu
       package, \`apt-get source openmpi\` does so.
    2. $qpchain_step
    3. Run this configure again, with --with-ompi-source=THAT_FOLDER.
    An Open MPI that was configured --with-devel-headers needs none of this."
        AS_CASE([$qpchain_complaint], [pmix.h:*], [qpchain_why_no_component="PMIx's headers are missing:
  install libpmix-dev (Debian, Ubuntu) or pmix-devel (RHEL, SUSE)."])])
    CPPFLAGS=$qpchain_saved_flags
    dnl Last of all come our stand-ins for the headers that Debian leaves out.
    OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter \$(top_srcdir)/component/ompi/compat"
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
