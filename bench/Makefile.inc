bin_PROGRAMS += qpchain-bench
qpchain_bench_SOURCES = \
    bench/bench_main.cpp \
    bench/bench_options.cpp bench/bench_options.hpp \
    bench/costs.cpp bench/costs.hpp \
    bench/job.cpp bench/job.hpp \
    bench/timing.cpp bench/timing.hpp \
    bench/workload.cpp bench/workload.hpp \
    bench/workload_calls.cpp
qpchain_bench_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
qpchain_bench_LDADD = libcommand_line.la libsupport.la $(MPI_LIBS)

noinst_PROGRAMS = bench/yardstick
bench_yardstick_SOURCES = bench/yardstick.c
bench_yardstick_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
bench_yardstick_LDADD = $(MPI_LIBS)

EXTRA_DIST += bench/compare bench/emulated-network bench/full-node bench/rounds.c bench/rounds.py \
    bench/front-ends bench/offload bench/offload_start.c bench/plot bench/sides.py bench/slow-cluster bench/two-ranks
