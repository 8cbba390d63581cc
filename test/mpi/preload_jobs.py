"""The jobs of the preload library: the component's cases, and those that only it needs.

It runs blocking calls only, so most jobs pass --blocking. MPICH's waiting ranks never yield, so
jobs have few ranks.
"""

import os
import re
from dataclasses import replace

import jobs
from jobs import MEMORY, SMALL_PIECES, TINY_QUEUES, TYPES, mismatch, on
from launch import HERE, Job
from outcome import (all_roles, fell_back, fields_of, no_report, one_message, only_the_board, prints,
                     ran, ran_beside_library, saw)
from program_jobs import APPS

PROGRESS = "waiting_in_library starved_point_to_point leaving_early"


def passes_started_calls_on(outcome):
    """Nonblocking and persistent calls are in the report as fallbacks, and only those."""
    for index, line in enumerate(outcome.unexplained):
        if not line.startswith("made"):
            continue
        outcome.unexplained[index] = re.sub(r" (i\w+|\w+_init)=\d+", "", line)
        for name, calls in fields_of(line).items():
            counted = outcome.total("fallbacks", collective=name)
            # A persistent call counts when it is made, not at each start.
            if name.endswith("_init") and not counted or name.startswith("i") and counted < int(calls):
                yield f"{calls} calls of {name} were made, but {counted} were counted"
    outcome.report = [row for row in outcome.report if row.get("reason") not in ("nonblocking", "persistent")]


def ran_exactly(**calls):
    def proof(outcome):
        for collective, wanted in calls.items():
            if (found := outcome.total("calls", collective=collective)) != wanted:
                yield f"the report has {found} calls of {collective}, not {wanted}"
    return proof


def used(algorithms):
    def proof(outcome):
        for collective, algorithm in algorithms.items():
            if not outcome.total("calls", collective=collective, algorithm=algorithm):
                yield f"{collective} did not run {algorithm}"
    return proof


def same_cases(algorithms):
    yield Job("shm/one-rank", 1, "predefined_communicators sweep derived_types", over=None,
              proofs=(ran("allreduce"),))
    yield Job("shm/two-ranks", 2, f"{PROGRESS} sweep protocol_edges operations=1 operations=9001 "
              f"signedness special_values {TYPES} {MEMORY} counter_wrap many_shapes=2000 "
              "communicator_churn=2000 live_communicators=1000 run_ahead=100000")
    yield Job("shm/three-ranks", 3, "neighbourhoods summation_order=3 barrier_holds long_structures "
              "widest_elements ignored_arguments overlapping_buffers")
    for index, chosen in enumerate(jobs.rounds_of(algorithms), 1):
        yield Job(f"shm/algorithms-{index}", 3, "sample_world", proofs=(used(chosen),),
                  qpchain={f"{collective}_algorithm": name for collective, name in chosen.items()})
    for transport in "pml", "ucx":
        yield on(transport, "semantics", 2, f"{PROGRESS} sample_world last_fragment matrix_product {MEMORY}")
    for transport in "shm", "pml", "ucx":
        yield on(transport, "tiny-queues", 2, f"{PROGRESS} run_ahead=1000",
                 {"receive_queues": TINY_QUEUES, "barrier_algorithm": "recursive_k_ing"} | SMALL_PIECES,
                 proofs=(all_roles(transport),))
    yield Job("board/alone", 5, "barriers=20 small_allreduces=100 changing_counts=20", proofs=(only_the_board,))
    yield Job("nodes/early-calls", (2, 1), f"{PROGRESS} sample_world", over="shm ucx pml", round_robin=True,
              qpchain={"early_calls": None}, proofs=(saw(nodes=2),))
    machine = {"HWLOC_THISSYSTEM": "1", "HWLOC_SYNTHETIC": "package:2 numa:1 core:1 pu:1"}
    yield Job("domains/numa", 4, "small_allreduces=10", environment=machine, bound=True, proofs=(saw(domains=2),))
    yield Job("reproducible/past-the-limit", (2, 1), "reproducible", over="shm pml",
              qpchain={"reproducible": 1, "pass_on_bytes": "1k", "transports": "shm,pml"})
    yield Job("reproducible/info-key", 3, "reproducible_by_info", qpchain={"allreduce_algorithm": "ring"})
    yield Job("library/ranges", 2, "sample_world", qpchain={"allreduce_algorithm": "library:bytes=64-"},
              proofs=(used({"allreduce": "library"}), ran_beside_library("allreduce")))

    yield Job("diagnosis/mismatches", 2, "mismatches_return mismatch_calls_handler", proofs=(
        mismatch("allreduce", "bytes-allreduce", "rank 0 has 32 bytes, rank 1 has 16$", most=6),
        mismatch("allreduce", "operation-allreduce", "rank 0 .*MPI_SUM, rank 1 .*MPI_MAX$", most=6),
        prints("^qpchain: mismatch in ", least=6, most=99)))
    yield from (job for job in jobs.diagnosis() if job.name in ("diagnosis/fatal-mismatch", "diagnosis/stall"))


def public_interface(launcher):
    yield Job("public/types-and-communicators", 3, "types_without_gaps every_way_of_making call_in_finalize",
              proofs=(ran_exactly(exscan=1),))
    yield Job("public/call-in-free", 3, "call_in_free", proofs=(fell_back("barrier", "being_freed"),))
    yield Job("public/wrong-arguments", 2, "wrong_arguments", proofs=(
        *(fell_back(name, "arguments") for name in ("allreduce", "alltoallv", "bcast")),
        fell_back("allreduce", "operation")))
    yield Job("public/intercommunicator", 3, "barriers=1 intercommunicator",
              proofs=(fell_back("allreduce", "intercommunicator"), fell_back("barrier", "intercommunicator")))
    yield Job("public/threads", 2, "--threads=multiple blocking_threads")
    yield Job("public/threads-in-turn", 2, "--threads=serialized threads_in_turn")
    yield Job("public/past-2-gib", 2, "count_past_int_max" if launcher.is_hydra else "element_past_2_gib")
    if launcher.is_hydra:
        yield Job("public/large-counts-and-half-precision", 3, "large_count_forms half_precision")
        yield Job("public/empty-buffer-at-1", 2, "empty_buffer_at_1", proofs=(ran_exactly(gatherv=1),))
    # Every form, and so a call of the library's beside one of qpchain's.
    yield Job("public/started-calls", 2, "--every-form started_beside_blocking starved_collective "
              "starved_point_to_point start_is_local")


def long_calls():
    # Each collective makes ten calls. Some ranks cannot know the size of a gatherv.
    taken = {"bcast": 8, "allreduce": 8, "gather": 4, "scatter": 4, "alltoall": 4, "reduce_scatter_block": 4,
             "gatherv": 0}
    yield Job("long-calls/limit", (2, 1), "around_a_limit", over=None, qpchain={"pass_on_bytes": "1k"},
              proofs=(ran_exactly(**taken), ran("allgatherv"), ran("reduce_scatter"),
                      *(fell_back(name, "pass_on_bytes") for name in (*taken, "allgatherv", "reduce_scatter"))))
    yield Job("long-calls/one-node", 2, "large_allreduces=2", qpchain={"pass_on_bytes": "1k"})


def on_rdma_nodes(_launcher):
    """For the guest. Without memory hooks nothing may be cached, so by default long calls go on."""
    def never_hits(outcome):
        if not outcome.total("registrations", transport="verbs") or outcome.total("registration_hits"):
            yield "buffers were not registered for each call"

    verbs = {"transports": "verbs"}
    yield Job("preload/verbs-default", (1, 1), "small_allreduces=10 barriers=1 four_mib", over=None, qpchain=verbs,
              proofs=(ran("allreduce", 10), fell_back("allreduce", "pass_on_bytes")))
    yield Job("preload/verbs-uncached", (1, 1), "--blocking waiting_in_library remapped_buffer trimmed_heap",
              over="verbs", qpchain=verbs | {"pass_on_bytes": "none"}, proofs=(never_hits,))


def parameters():
    yield jobs.refused("progress", {"progress": "sometimes"}, "QPCHAIN_PROGRESS", "auto", "thread", ranks=2)
    yield jobs.refused("limit", {"pass_on_bytes": "big"}, "none", ranks=2)
    yield jobs.refused("bad-on-one-rank", {}, "auto", last_rank={"progress": "sometimes"}, ranks=2)
    yield jobs.refused("unequal-algorithms", {}, "library", last_rank={"allreduce_algorithm": "library"}, ranks=2)
    yield jobs.refused("off-on-one-rank", {}, "negative", last_rank={"priority": -1}, ranks=2)
    yield Job("parameters/off", 2, "barriers=1", over=None, qpchain={"priority": -1}, proofs=(no_report,))
    chosen = used({"allreduce": "ring", "bcast": "pipelined"})
    # The file turns the report on, in capitals.
    yield Job("parameters/file", 2, "sample_world",
              qpchain={"tune": f"{HERE}/hand-written.conf", "report": None, "repart": 1},
              proofs=(chosen, prints(r"^qpchain: ignoring coll_qpchain_progres \(from .*conf:4\), which is not"),
                      prints(r"^qpchain: ignoring coll_qpchain_repart \(from QPCHAIN_REPART\)")))
    yield Job("parameters/tuned", 2, "sample_world", proofs=(chosen,),
              qpchain={"tune": f"{HERE}/../tools/tuned-v1.conf"})
    yield Job("parameters/absent-file", 2, "barriers=1", qpchain={"tune": "absent.conf"}, ends_in_error=True,
              proofs=(one_message("QPCHAIN_TUNE", "cannot read absent.conf"),))


def programs(launcher):
    folder = f"{launcher.build}/test/pmpi"
    collectives = launcher.algorithms()
    every_one = ran_exactly(**dict.fromkeys(collectives, 1))
    loader = ("env", f"LD_PRELOAD={launcher.prefix}/lib/libqpchain-loader.so")
    yield Job("fortran/mpi", 3, "", program=(f"{folder}/use_mpi",), proofs=(every_one,))
    yield Job("fortran/mpi_f08-by-loader", 3, "", program=(*loader, f"{folder}/use_mpi_f08"), proofs=(every_one,))
    yield Job("fortran/user-operation", 2, "", program=(f"{folder}/user_operation",), proofs=(ran("allreduce", 4),))
    bench = (f"{launcher.prefix}/bin/qpchain-bench", "all", "--forms", "blocking,nonblocking", "-c", "-s", "8",
             "-i", "1", "--trials", "1")
    yield Job("loading/by-loader", 2, "", program=(*loader, *bench), over=None,
              proofs=tuple(map(ran, collectives)))
    yield Job("loading/persistent-by-loader", 2, "--every-form starved_point_to_point", around_ranks=loader)
    yield Job("loading/linked", 2, "", program=("env", "-u", "LD_PRELOAD", f"{folder}/linked"), proofs=(ran("allreduce"),))

    simulated = f"{launcher.prefix}/lib/libqpchain-pmpi.so:{folder}/simulated_gpu.so"
    def gpu(name, rank, when, *proofs, preload=simulated, **qpchain):
        return Job(f"gpu/{name}", 2, "", over=None, qpchain=qpchain, proofs=(prints("^0 sums are wrong", 2, 2), *proofs),
                   program=("env", f"LD_PRELOAD={preload}", f"{folder}/gpu_sums", f"{folder}/libcuda.so.1", rank, when))
    advice = "QPCHAIN_HOST_BUFFERS=1"
    yield gpu("on-one-rank", "1", "before", ran_exactly(allreduce=0), fell_back("allreduce", "gpu"), prints(advice))
    yield gpu("loaded-late", "0", "after", ran_exactly(allreduce=12), fell_back("allreduce", "gpu"), prints(advice))
    yield gpu("declared-host", "1", "host", ran_exactly(allreduce=12), prints(advice, 0, 0), host_buffers=1)
    yield gpu("no-runtime", "-1", "host", ran_exactly(allreduce=12), prints(advice, 0, 0))
    yield gpu("library-not-aware", "1", "host", ran_exactly(allreduce=12), preload=simulated.split(":")[0])
    has_gpu = os.path.exists("/dev/nvidiactl")
    yield gpu("module-of-ucx", "1", "host", ran_exactly(allreduce=0 if has_gpu else 12), prints(advice, has_gpu, has_gpu),
              preload=f"{simulated.split(':')[0]}:{folder}/libuct_cuda.so.0")
    yield Job("loading/missing-on-one-rank", 2, "barriers=1", qpchain={"stall_seconds": 2}, ends_in_error=True,
              around_last_rank=("env", "-u", "LD_PRELOAD"), proofs=(one_message("world rank 1 runs without qpchain"),))
    if launcher.is_hydra:
        sums = prints("^2 ranks$", 2, 2)
        yield Job("sessions/beside-world", 2, "init", program=(f"{folder}/sessions",),
                  proofs=(sums, ran_exactly(allreduce=1)))
        yield Job("sessions/alone", 2, "", program=(f"{folder}/sessions",), over=None,
                  proofs=(sums, no_report, one_message("not used", "MPI_Init")))
        return

    # Debian builds mpi4py for Open MPI only, and its MPICH cannot spawn.
    for name, around in ("mpi4py", ()), ("mpi4py-by-loader", loader):
        yield Job(f"loading/{name}", 2, "", program=(*around, "/usr/bin/python3", f"{APPS}/word_count.py"),
                  proofs=(prints("^answer ", 4, 4), ran("alltoallv")))
    yield Job("public/several-jobs", 2, "", program=(f"{folder}/spawn",),
              proofs=(prints("^3 ranks", 3, 3), fell_back("allreduce", "several_jobs")))
    # The component runs each call once, and nonblocking ones too.
    yield Job("loading/both-front-ends", 2, "small_allreduces=10 start_is_local",
              around_ranks=("env", f"OMPI_MCA_mca_base_component_path={launcher.component_path}"),
              proofs=(ran_exactly(allreduce=10), ran("iallreduce"), saw(nodes=1)))
    yield Job("loading/component-turned-off", 2, "small_allreduces=10", open_mpi={"coll": "^qpchain"},
              around_ranks=("env", f"OMPI_MCA_mca_base_component_path={launcher.component_path}"),
              proofs=(ran_exactly(allreduce=10),))


def all_jobs(launcher):
    for job in (*same_cases(launcher.algorithms()), *public_interface(launcher), *long_calls(),
                *parameters(), *programs(launcher)):
        if job.cases.startswith("--every-form"):
            job = replace(job, cases=job.cases.removeprefix("--every-form "))
        elif not job.program:
            job = replace(job, cases=f"--blocking {job.cases}")
        if "both-front-ends" not in job.name:
            job = replace(job, proofs=(passes_started_calls_on, *job.proofs))
        yield job
