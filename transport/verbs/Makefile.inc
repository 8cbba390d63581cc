# Whoever links this adds $(VERBS_LIBS) and $(HWLOC_LIBS); tests put a device model in the place
# of the former.
noinst_LTLIBRARIES += libverbs_transport.la
libverbs_transport_la_SOURCES = \
    transport/verbs/buffers.cpp transport/verbs/buffers.hpp \
    transport/verbs/completions.cpp transport/verbs/completions.hpp \
    transport/verbs/device.cpp transport/verbs/device.hpp \
    transport/verbs/handles.hpp \
    transport/verbs/locality.cpp transport/verbs/locality.hpp \
    transport/verbs/names.cpp transport/verbs/names.hpp \
    transport/verbs/offload_checks.cpp transport/verbs/offload_checks.hpp \
    transport/verbs/offload_device.cpp transport/verbs/offload_device.hpp \
    transport/verbs/offload_queue.cpp transport/verbs/offload_queue.hpp \
    transport/verbs/port_settings.cpp transport/verbs/port_settings.hpp \
    transport/verbs/ports.cpp transport/verbs/ports.hpp \
    transport/verbs/poster.cpp transport/verbs/poster.hpp \
    transport/verbs/probe.cpp transport/verbs/probe.hpp \
    transport/verbs/qp_budget.cpp transport/verbs/qp_budget.hpp \
    transport/verbs/queue_pair.cpp transport/verbs/queue_pair.hpp \
    transport/verbs/receive_queue.cpp transport/verbs/receive_queue.hpp \
    transport/verbs/registration_cache.cpp transport/verbs/registration_cache.hpp \
    transport/verbs/released_pages.hpp \
    transport/verbs/reliable_queue_pair.cpp transport/verbs/reliable_queue_pair.hpp \
    transport/verbs/resources.cpp transport/verbs/resources.hpp \
    transport/verbs/send_queue.cpp transport/verbs/send_queue.hpp \
    transport/verbs/srd_endpoint.cpp transport/verbs/srd_endpoint.hpp \
    transport/verbs/srd_queue_pair.cpp transport/verbs/srd_queue_pair.hpp \
    transport/verbs/striping.cpp transport/verbs/striping.hpp \
    transport/verbs/sysfs.cpp transport/verbs/sysfs.hpp \
    transport/verbs/ucx_config.cpp transport/verbs/ucx_config.hpp \
    transport/verbs/vendors.cpp transport/verbs/vendors.hpp \
    transport/verbs/verbs_options.cpp \
    transport/verbs/verbs_transport.cpp transport/verbs/verbs_transport.hpp \
    transport/verbs/xrc.cpp transport/verbs/xrc.hpp
if HAVE_MLX5
libverbs_transport_la_SOURCES += transport/verbs/mlx5_direct.cpp transport/verbs/mlx5_direct.hpp
endif
