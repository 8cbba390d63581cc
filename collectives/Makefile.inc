noinst_LTLIBRARIES += libcollectives.la
libcollectives_la_SOURCES = \
    collectives/algorithms.cpp \
    collectives/algorithms.hpp \
    collectives/builders/allgather.cpp \
    collectives/builders/allreduce.cpp \
    collectives/builders/alltoall.cpp \
    collectives/builders/barrier.cpp \
    collectives/builders/bcast.cpp \
    collectives/builders/builders.hpp \
    collectives/builders/direct.cpp \
    collectives/builders/gather_scatter.cpp \
    collectives/builders/neighbor.cpp \
    collectives/builders/node_alltoall.cpp \
    collectives/builders/node_blocks.cpp \
    collectives/builders/node_vectors.cpp \
    collectives/builders/reduce.cpp \
    collectives/builders/reduce_scatter.cpp \
    collectives/builders/scan.cpp \
    collectives/call.hpp \
    collectives/choice.cpp \
    collectives/model/cost_model.cpp \
    collectives/model/cost_model.hpp \
    collectives/model/estimates.cpp \
    collectives/model/estimates.hpp \
    collectives/offload.cpp \
    collectives/offload.hpp \
    collectives/patterns/allgathers.cpp \
    collectives/patterns/allgathers.hpp \
    collectives/patterns/butterfly.cpp \
    collectives/patterns/butterfly.hpp \
    collectives/patterns/group.hpp \
    collectives/patterns/k_ing.cpp \
    collectives/patterns/k_ing.hpp \
    collectives/patterns/multi_tree.hpp \
    collectives/patterns/node.cpp \
    collectives/patterns/node.hpp \
    collectives/patterns/pieces.hpp \
    collectives/patterns/ring.hpp \
    collectives/patterns/tier.cpp \
    collectives/patterns/tier.hpp \
    collectives/patterns/tree.cpp \
    collectives/patterns/tree.hpp \
    collectives/patterns/window.hpp \
    collectives/rules.cpp \
    collectives/topology.cpp \
    collectives/topology.hpp

# For the qpchain command and the tests; the component does without.
noinst_LTLIBRARIES += libinspect.la
libinspect_la_SOURCES = \
    collectives/inspect/contract.cpp \
    collectives/inspect/contract.hpp \
    collectives/inspect/event_model.cpp \
    collectives/inspect/event_model.hpp \
    collectives/inspect/explain.cpp \
    collectives/inspect/explain.hpp \
    collectives/inspect/folding.hpp \
    collectives/inspect/machine.cpp \
    collectives/inspect/machine.hpp \
    collectives/inspect/nic_model.cpp \
    collectives/inspect/nic_model.hpp \
    collectives/inspect/nic_report.cpp \
    collectives/inspect/nic_report.hpp \
    collectives/inspect/scenario.cpp \
    collectives/inspect/scenario.hpp \
    collectives/inspect/simulate.cpp \
    collectives/inspect/simulate.hpp \
    collectives/inspect/table.hpp
libinspect_la_LIBADD = libchain_check.la
