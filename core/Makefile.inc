# What the `qpchain` command needs too.
noinst_LTLIBRARIES += libsettings.la
libsettings_la_SOURCES = \
    core/environment.hpp \
    core/given_settings.cpp \
    core/given_settings.hpp \
    core/mca_values.cpp \
    core/mca_values.hpp \
    core/priority.hpp \
    core/profile/profile.cpp \
    core/profile/profile.hpp \
    core/settings.cpp \
    core/settings.hpp \
    core/thread_placement.cpp \
    core/thread_placement.hpp

# libsettings.la and all that it needs.
SETTINGS_LIBS = libsettings.la libcollectives.la libchain_builder.la libqp_setup.la \
    libshm_transport.la libverbs_transport.la libucx_transport.la libpml_transport.la \
    libsupport.la $(VERBS_LIBS) $(HWLOC_LIBS)

noinst_LTLIBRARIES += libcore.la
libcore_la_SOURCES = \
    core/arguments.h \
    core/binding.cpp \
    core/binding.hpp \
    core/context.cpp \
    core/context.hpp \
    core/front_end.hpp \
    core/mpi_library.hpp \
    core/offload.cpp \
    core/offload.hpp \
    core/plan_cache.hpp \
    core/process_group.cpp \
    core/process_group.hpp \
    core/profile/call_kind.hpp \
    core/profile/conference.cpp \
    core/profile/conference.hpp \
    core/profile/lateness.cpp \
    core/profile/lateness.hpp \
    core/profile/profiler.cpp \
    core/profile/profiler.hpp \
    core/profile/team_profile.cpp \
    core/profile/team_profile.hpp \
    core/profile/trace.cpp \
    core/profile/trace.hpp \
    core/report.cpp \
    core/report.hpp \
    core/request.hpp \
    core/team.cpp \
    core/team.hpp \
    core/user_buffer.cpp \
    core/user_buffer.hpp \
    core/user_operation.cpp \
    core/user_operation.hpp
CORE_LIBS = libcore.la libengine.la libkernels.la $(SETTINGS_LIBS)
