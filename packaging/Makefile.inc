# `module use $(modulefilesdir)` puts it in reach.
modulefilesdir = $(datadir)/modulefiles
moduledir = $(modulefilesdir)/qpchain
module_DATA = packaging/$(PACKAGE_VERSION)
CLEANFILES += $(module_DATA)
EXTRA_DIST += packaging/modulefile.in packaging/spack/package.py

if COMPONENT
module_front_end = component
else
module_front_end = preload
endif

$(module_DATA): packaging/modulefile.in Makefile
	$(AM_V_GEN)$(MKDIR_P) packaging && sed -e 's|[@]prefix@|$(prefix)|; s|[@]bindir@|$(bindir)|' \
	    -e 's|[@]libdir@|$(libdir)|' \
	    -e 's|[@]modulefile@|$(moduledir)/$(PACKAGE_VERSION)|; s|[@]mpi@|$(MPI_NAME)|' \
	    -e 's|[@]front_end@|$(module_front_end)|; s|[@]pmix@|$(PMIX_COMPONENT_DIR)|' \
	    $(srcdir)/packaging/modulefile.in >$@
