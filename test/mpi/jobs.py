"""The table of jobs. Starting a job costs more than most cases do, so each job holds many."""

import os
import re
from dataclasses import replace

from launch import HERE, Job, variable
from outcome import (all_roles, did_not_run, fell_back, forms_of, may_fall_back, no_report,
                     one_message, only_the_board, prints, ran, ran_algorithms, ran_beside_library,
                     saw)

TINY_QUEUES = "P,0,2,1:P,128,2,1:P,256,2,1:P,256,2,1:P,0,2,1"
# Low limits, so that modest messages have several fragments and senders are soon held back.
SMALL_PIECES = {"bulk_fragment": "4k", "run_ahead": "16k"}

TYPES = "derived_types non_commutative matrix_product huge_elements same_signature odd_types"
REQUESTS = "wait_and_test persistent_order freed_objects duplicate_while_busy counter_wrap"
PROGRESS = "starved_point_to_point starved_collective leaving_early"
BACKGROUND = "sleeping_rank all_asleep thread_sleeps"
MEMORY = "remapped_buffer trimmed_heap forked_child awkward_buffers"


def on(transport, name, ranks, cases, qpchain=None, **rest):
    """A job in which every pair of ranks uses the one transport. pml and ucx get two nodes."""
    if transport in ("pml", "ucx"):
        ranks = (ranks - ranks // 2, ranks // 2)
    return Job(f"{transport}/{name}", ranks, cases, over=transport,
               qpchain={"transports": transport, "progress": "inline"} | (qpchain or {}), **rest)


def rounds_of(algorithms):
    """As few sets of one algorithm a collective as contain them all."""
    longest = max(len(names) for names in algorithms.values())
    return [{collective: names[index % len(names)] for collective, names in algorithms.items()}
            for index in range(longest)]


def forcing(job, chosen, only=True):
    parameters = {f"{collective}_algorithm": name for collective, name in chosen.items()}
    return replace(job, qpchain=job.qpchain | parameters,
                   proofs=(*job.proofs, ran_algorithms(chosen, only)))


def by_level(algorithms, name="hierarchical"):
    return {collective: name for collective, names in algorithms.items() if name in names}


def every_algorithm(algorithms):
    """At 1 to 7 ranks. The sweep includes an in-place sum."""
    for index, chosen in enumerate(rounds_of(algorithms), 1):
        mode = {"progress": "thread"} if index % 2 == 0 else {}
        yield forcing(on("shm", f"algorithms-{index}", 7, "sweep barrier_holds", mode), chosen)
        for transport in "pml", "ucx":
            yield forcing(on(transport, f"algorithms-{index}", 7, "sample barrier_holds", mode,
                             round_robin=index % 2 == 1), chosen)
        # An algorithm that cannot keep the order of operands has to give way.
        cases = "sample_world non_commutative matrix_product summation_order last_fragment=4096"
        yield forcing(Job(f"order/algorithms-{index}", (3, 2), cases, over="shm pml",
                          round_robin=True, qpchain={"transports": "shm,pml"} | SMALL_PIECES),
                      chosen, only=False)


def every_transport():
    # Within a node the default barrier uses the board, which would leave one role idle.
    signals = {"barrier_algorithm": "recursive_k_ing"}
    for transport in "shm", "pml", "ucx":
        # Calls over TCP take some fifty times as long.
        calls = 10_000 if transport == "shm" else 1000
        for progress in "inline", "thread":
            mode = {"progress": progress}
            cases = (f"start_is_local {TYPES} {REQUESTS} {PROGRESS} user_operation_stays_home "
                     f"outstanding={calls * 2 // 5} mixture={calls // 4}")
            # pml is Open MPI's own, which a thread may enter only at MPI_THREAD_MULTIPLE.
            background = "" if transport == "pml" else BACKGROUND
            cases += f" {'no_thread' if progress == 'inline' else background}"
            yield on(transport, f"semantics-{progress}", 4, cases, mode | signals,
                     proofs=(all_roles(transport),))
            # Open MPI's waiting threads take turns by time slice when they outnumber the cores.
            each_thread = calls // (4 if progress == "thread" else 10)
            yield on(transport, f"threads-{progress}", 2,
                     f"--threads=multiple threads_at_once={each_thread} derived_types freed_objects", mode)
        yield on(transport, "long-structures", 3, "long_structures widest_elements", {"bcast_algorithm": "scatter_allgather"})
        yield on(transport, "sizes", 3, f"protocol_edges last_fragment {MEMORY}")
        yield on(transport, "tiny-queues", 3,
                 f"credit_stalls receiver_not_ready={calls} sample_world leaving_early "
                 f"outstanding=400 mixture={calls // 10} run_ahead={calls}",
                 {"receive_queues": TINY_QUEUES} | SMALL_PIECES | signals,
                 proofs=(all_roles(transport),))
        yield on(transport, "mismatches", 2, "mismatches_return mismatch_calls_handler",
                 proofs=MISMATCH_LINES)
    yield on("ucx", "beside-ucx-pml", 2, f"sample_world {PROGRESS} remapped_buffer", {"progress": "thread"},
             open_mpi={"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"})
    yield on("pml", "background", 3, f"--threads=multiple {BACKGROUND}", {"progress": "thread"})


def with_processes(pattern):
    """Messages name the process beside each rank. These jobs' ranks are those of the world."""
    return re.sub(r"rank (\d)", r"rank \1 \\(world rank \1, host [^ ,]+, PID [1-9]\\d*\\)", pattern)


def mismatch(collective, name, detail, most=2):
    """Either rank may notice, or both."""
    return prints(with_processes(rf"^qpchain: mismatch in {collective} on {name}: {detail}"), most=most)


MISMATCH_LINES = (
    *(proof for form in forms_of("allreduce") for proof in (
        mismatch(form, f"bytes-{form}", "rank 0 has 32 bytes, rank 1 has 16$"),
        mismatch(form, f"large-{form}", "rank 0 has 800000 bytes, rank 1 has 400000$"),
        mismatch(form, f"lopsided-{form}", "rank 0 has 800000 bytes, rank 1 has 4$"),
        mismatch(form, f"operation-{form}", "rank 0 .*MPI_SUM, rank 1 .*MPI_MAX$"))),
    mismatch("bcast", "bcast-4", "rank 0 has 16 bytes, rank 1 has 8$"),
    mismatch("bcast", "bcast-200000", "rank 0 has 800000 bytes, rank 1 has 400000$"),
    mismatch(r"\w+", "collective", "rank 0 .*bcast, rank 1 .*allreduce$"),
    prints(with_processes("^qpchain: mismatch in allreduce on collective: rank 0 finished call #1 "), least=0),
    mismatch("allreduce", ".*", "rank 0 has 4 bytes, rank 1 has 8$"),
)


def semantics():
    yield Job("shm/one-rank", 1, "predefined_communicators sweep derived_types wait_and_test",
              over=None, open_mpi={"coll": "qpchain"}, proofs=(ran("allreduce"),))
    # Two ranks with a core each take the fast path, which ranks that yield may not.
    yield Job("shm/two-ranks", 2, "counters sweep protocol_edges operations=1 operations=9001 "
              f"mixture=5000 {TYPES} {REQUESTS} {PROGRESS}", open_mpi={"mpi_yield_when_idle": None})
    yield Job("shm/operations", 5, "signedness operations neighbourhoods summation_order sweep")
    yield Job("shm/past-2-gib", 2, "past_2_gib")
    for level, cases in ("funneled", "user_operation_stays_home"), ("serialized", "threads_in_turn"):
        yield Job(f"shm/threads-{level}", 3, f"--threads={level} sample_world {cases} {BACKGROUND}",
                  qpchain={"progress": "thread"})


HABITS = ("overlapping_buffers interleaved_buffers ignored_arguments idup_beside_own_calls "
          "idup_beside_groups info_keys")
ERRORS = "calls_after_errors contradictory_root"
ERROR_LINES = (
    prints(r"^qpchain: mismatch in \w+ on erring: ", least=63, most=999),
    # Once for each form and size, though only the root can tell.
    prints(with_processes(r"^qpchain: error in \w+ on contradictory: rank 0 has \d+ bytes in its own "),
           least=12, most=12))


def habits(launcher):
    for transport in "shm", "pml", "ucx":
        yield on(transport, "habits", 3, HABITS)
        yield on(transport, "errors", 5, ERRORS, proofs=ERROR_LINES, seconds=30)
        yield Job(f"{transport}/exit-handler", 3 if transport == "shm" else (2, 1), "", over=transport,
                  qpchain={"transports": transport}, proofs=(ran("allreduce"),),
                  program=(f"{launcher.build}/test/mpi/exit_handler",))
    # Here the ranks with a wrong size choose another algorithm.
    for name, nodes in ("uneven", (2, 1, 2)), ("even", (3, 3)):
        yield Job(f"nodes/errors-{name}", nodes, ERRORS, over="shm ucx", proofs=ERROR_LINES,
                  seconds=40)
    yield on("shm", "rounding", 2, "rounding_modes", {"progress": "thread"})


def topologies(algorithms):
    cases = "sample barrier_holds non_commutative mixture=200"
    for name, ranks, network, round_robin, chosen in (
            ("uneven", (5, 2), "pml", False, by_level(algorithms)),
            ("round-robin", (4, 3), "ucx", True, by_level(algorithms)),
            ("three-nodes", (2, 1, 4), "ucx", True, {}),
            ("lanes", (3, 3), "pml", False, by_level(algorithms, "hierarchical_lanes"))):
        yield forcing(Job(f"nodes/{name}", ranks, cases, over=f"shm {network}",
                          qpchain={"transports": f"shm,{network}"}, round_robin=round_robin,
                          proofs=(saw(nodes=len(ranks)),)),
                      chosen, only=False)
    yield Job("nodes/defaults", (2, 2), "sample_world", over="shm ucx", proofs=(saw(nodes=2),))

    # The launcher is told that each CPU is a domain of its own, and deals the ranks out to them.
    for name, level, ranks, over, nodes in (("numa", "numa", 7, "shm", 1),
                                            ("caches-and-nodes", "l3cache", (4, 3), "shm ucx", 2)):
        machine = {"HWLOC_THISSYSTEM": "1", "HWLOC_SYNTHETIC": f"package:2 {level}:1 core:1 pu:1"}
        yield forcing(Job(f"domains/{name}", ranks, cases, over=over, environment=machine, bound=True,
                          proofs=(saw(nodes=nodes, domains=2),)),
                      by_level(algorithms), only=False)


def boards():
    yield Job("board/alone", 12, "barriers=20 small_allreduces=100 changing_counts",
              proofs=(only_the_board, ran("alltoallv", 200)))
    yield Job("board/one-absent", 5, "sample_world mixture=300 changing_counts", over="shm pml",
              around_last_rank=("env", variable("shm_directory") + "=/absent"))
    yield Job("board/relayed", (4, 3, 4), "sample_world changing_counts", over="shm pml",
              qpchain={"transports": "shm,pml", "alltoallv_algorithm": "node_relay"})


def early_calls():
    default = {"early_calls": None}
    yield Job("early/few-calls", (1, 1), "small_allreduces=1 ucx_absent", over="pml", qpchain=default)
    yield Job("early/many-calls", (2, 1, 2), f"sample_world mixture=300 {PROGRESS}", over="shm ucx pml",
              qpchain=default)
    yield Job("early/never-connected", (2, 1, 2), f"sample_world protocol_edges {ERRORS}",
              over="shm ucx pml", qpchain={"early_calls": 1_000_000}, proofs=ERROR_LINES)


def library():
    rules = {"allreduce_algorithm": "library:bytes=64-", "bcast_algorithm": "Library",
             "gatherv_algorithm": "library"}
    yield Job("library/ranges", 4, "sample_world mixture=300 wait_and_test", qpchain=rules, proofs=(
        ran_algorithms({"allreduce": "library"}, only=False),
        ran_algorithms({"bcast": "library", "gatherv": "library"}), ran_beside_library("allreduce")))
    yield Job("library/nothing-below", 2, "small_allreduces=1", qpchain={"allreduce_algorithm": "library"},
              open_mpi={"coll": "qpchain"}, ends_in_error=True,
              proofs=(prints("^qpchain: the algorithm of allreduce is library, but no component", most=2),))


def reproducible():
    """The same documented bits, whatever the placement, transport, pieces and progress."""
    mode = {"reproducible": 1}
    yield Job("reproducible/shm", 7, "reproducible", qpchain=mode)
    yield Job("reproducible/nodes", (4, 3), "reproducible", over="shm ucx", round_robin=True,
              qpchain=mode | SMALL_PIECES | {"progress": "thread", "allreduce_algorithm": "ring"})
    yield Job("reproducible/info-key", (3, 3), "reproducible_by_info", over="shm pml",
              round_robin=True, qpchain={"transports": "shm,pml", "allreduce_algorithm": "ring"})


def selection():
    cases = "predefined_communicators sample_world"
    # On Open MPI 6, osc/ucx prints an error when it finds no network.
    yield Job("selection/alone", 4, f"{cases} window duplicate_while_busy=2",
              open_mpi={"coll": "qpchain", "osc": "^ucx"})
    yield Job("selection/listed", 5, f"{cases} intercommunicator",
              open_mpi={"coll": "qpchain,basic,libnbc,self,inter"},
              proofs=tuple(fell_back(name, "intercommunicator")
                           for name in (*forms_of("allreduce"), "barrier"))
              # Open MPI 4.1 makes the intercommunicator with this.
              + (may_fall_back("allgatherv", "intercommunicator"),))
    # Between libnbc at 10 and tuned at 30.
    yield Job("selection/low-priority", 2, "barriers=5 start_is_local", over=None,
              qpchain={"priority": 20}, proofs=(ran("iallreduce"), did_not_run("barrier")))
    # The counters show that qpchain ran.
    yield Job("selection/silent", 2, f"counters {cases}", over=None,
              qpchain={"report": None, "stall_seconds": None}, proofs=(no_report,))
    # sync adds barriers to a job that has none.
    yield Job("selection/under-sync", 3, "run_ahead=1000", proofs=(ran("barrier", 100),),
              open_mpi={"coll_sync_priority": 100, "coll_sync_barrier_before": 5})
    yield Job("selection/under-monitoring", 3, "small_allreduces=10 matrix_product",
              open_mpi={"pml": "ob1,monitoring", "pml_monitoring_enable": 1},
              around_last_rank=("env", "OMPI_MCA_pml_monitoring_enable_output=1"),
              proofs=(prints(r"^A2A\t2\t[1-9]"),
                      prints(r"^(# |[EISRCD]\t|O2A|A2O|A2A)", most=999)))


def diagnosis():
    yield Job("diagnosis/fatal-mismatch", 2, "mismatch_is_fatal", ends_in_error=True, proofs=(
        mismatch("allreduce", "MPI_COMM_WORLD", "rank 0 has 32 bytes, rank 1 has 16$"),))
    yield Job("diagnosis/root", 3, "mismatched_root", qpchain={"bcast_algorithm": "pipelined"},
              proofs=(mismatch("bcast", "root", "rank 0 has root 0, rank 2 has root 1$"),))
    yield Job("diagnosis/stall", 2, "stall", qpchain={"stall_seconds": 1}, proofs=(prints(
        with_processes(r"^qpchain: stall in barrier #12 on MPI_COMM_WORLD: rank 0 waits for rank 1 "
                       r"\(.*barrier, .*shm, .*credit.*\)$")),))
    yield Job("diagnosis/no-root", 2, "roots_wait_for_each_other", ends_in_error=True,
              proofs=(mismatch("ibcast", "MPI_COMM_WORLD", "rank 0 has root 1, rank 1 has root 0$"),))


def refused(name, qpchain, *words, last_rank=None, ranks=3):
    """The job stops with one message, which has the full name of the first parameter given."""
    parameter = next(iter(last_rank or qpchain))
    settings = (f"{variable(name)}={value}" for name, value in (last_rank or {}).items())
    return Job(f"parameters/{name}", ranks, "small_allreduces=1", qpchain=qpchain,
               around_last_rank=("env", *settings) if last_rank else (), ends_in_error=True,
               proofs=(one_message(f"coll_qpchain_{parameter}", *words),), seconds=30)


def parameters(algorithms):
    yield refused("algorithm", {"allreduce_algorithm": "fastest"}, "fastest",
                  *algorithms["allreduce"])
    yield refused("transport", {"transports": "shm,pigeon"}, "pigeon", "verbs", "ucx", "pml")
    yield refused("progress", {"progress": "sometimes"}, "auto", "thread", "inline")
    yield refused("flag", {"reproducible": "maybe"}, "maybe", "0", "1")
    yield refused("number", {"stall_seconds": "-3"}, "-3", "from 0 to")
    yield refused("priority", {"priority": "high"}, "high", "100")
    yield refused("past-limit", {"bulk_fragment": "65M"}, "65M", "4096", "67108864")
    yield refused("queue-form", {"receive_queues": "Q,128,8"}, "P,", "S,")
    yield refused("queue-count", {"receive_queues": "P,128,8:P,128,8"}, "one entry or 5")
    yield refused("queue-contradiction", {"receive_queues": "P,4096,8,16"}, "rd_low", "rd_num")
    yield refused("bad-on-one-rank", {}, "auto", last_rank={"progress": "sometimes"})
    yield refused("unequal-algorithms", {}, "ring", last_rank={"allreduce_algorithm": "ring"})
    yield refused("unequal-queues", {}, last_rank={"receive_queues": "P,1024,16,8"})
    yield refused("unequal-reproducible", {}, last_rank={"reproducible": 1}, ranks=(2, 2))
    yield Job("parameters/unreachable", (1, 1), "small_allreduces=1", ends_in_error=True,
              qpchain={"transports": "shm"}, seconds=30,
              proofs=(prints(r"^qpchain: .*coll_qpchain_transports", most=2),))
    for name, setting, open_mpi in (
            ("missing-on-one-node", "OMPI_MCA_mca_base_component_path=SYSTEM_DEFAULT", {}),
            ("missing-with-lazy-exchange", "OMPI_MCA_mca_base_component_path=SYSTEM_DEFAULT",
             {"pmix_base_async_modex": 1, "pmix_base_collect_data": 0}),
            ("off-on-one-node", variable("priority") + "=-1", {})):
        yield Job(f"parameters/{name}", (2, 1), "small_allreduces=1", ends_in_error=True, seconds=60,
                  around_last_rank=("env", setting), open_mpi=open_mpi,
                  proofs=(one_message("world rank 2 on host 127.0.0.3 runs without qpchain"),))
    yield Job("parameters/lazy-exchange", (2, 1), "small_allreduces=1", over="shm ucx",
              open_mpi={"pmix_base_async_modex": 1, "pmix_base_collect_data": 0})
    # Neither another spelling nor a local matter is a disagreement.
    yield Job("parameters/may-differ", 3, "sample_world", qpchain={"allreduce_algorithm": "ring"},
              around_last_rank=("env", variable("allreduce_algorithm") + "= RING",
                                variable("progress") + "=thread", variable("shm_attach") + "=0"),
              proofs=(ran_algorithms({"allreduce": "ring"}),))


def faults():
    yield Job("faults/long-runs", 2, "run_ahead spin_races many_shapes")
    yield Job("faults/long-runs-3-ranks", 3, "run_ahead=200000 spin_races=100000",
              qpchain={"progress": "thread"})
    yield Job("faults/communicators", 2, "communicator_churn live_communicators")
    for progress in "inline", "thread":
        # Open MPI is left to notice by itself that there are more ranks than slots.
        yield Job(f"faults/oversubscribed-{progress}", 5, "barriers", qpchain={"progress": progress},
                  open_mpi={"mpi_yield_when_idle": None, "orte_set_default_slots": 2})

    # The launcher sees cores to spare on each node, but a thread would not get one.
    yield Job("faults/pinned-by-wrapper", (1, 1), "start_is_local no_thread", over="ucx",
              around_ranks=("taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))))

    # Open MPI's own use of shared memory is kept out of these.
    over_tcp = {"btl": "self,tcp"}
    nothing_left = prints("^left in /dev/shm: 0 files, 0 KiB$")
    yield Job("faults/no-attach", 3, "--deny-attach four_mib sample_world", open_mpi=over_tcp)
    yield Job("faults/full-dev-shm", 3, "four_mib sample_world", over="pml", open_mpi=over_tcp,
              qpchain={"transports": "shm,pml"}, around_job=(f"{HERE}/private-shm", "8k"),
              proofs=(nothing_left, prints(r"^qpchain: .*/dev/shm", least=0, most=3)))
    yield Job("faults/leftovers", 3, "barriers=1", open_mpi=over_tcp, qpchain={"progress": "thread"},
              around_job=(f"{HERE}/private-shm", "1g"), proofs=(nothing_left,))
    yield Job("faults/private-memory", 3, "private_memory", open_mpi=over_tcp)
    # Both jobs print to one file, so each line of the report comes twice.
    yield Job("faults/two-jobs", 2, "beside_other_job=0", open_mpi=over_tcp,
              around_job=(f"{HERE}/with-twin-job",), proofs=(ran("allreduce", 4000),))
    yield Job("faults/killed-rank", 2, "counters killed_rank", open_mpi=over_tcp, seconds=30,
              around_job=(f"{HERE}/private-shm", "1g"), ends_in_error=True,
              # On Open MPI 5, a survivor's TCP BTL may notice before the launcher does.
              proofs=(nothing_left, prints("^ok counters"), prints("signal 9|Socket closed", most=3)))


def soak():
    yield Job("soak/brief", 3, "--threads=multiple soak=20000", qpchain={"progress": "thread"})


def long_jobs(_launcher):
    yield Job("soak/long", 2, "--threads=multiple soak=10000000", seconds=3600)


def without_verbs(launcher):
    algorithms = launcher.algorithms()
    return [*every_algorithm(algorithms), *every_transport(), *semantics(), *habits(launcher),
            *topologies(algorithms), *boards(), *early_calls(), *library(), *reproducible(),
            *selection(), *diagnosis(), *parameters(algorithms), *faults(), *soak()]


def documented(parameters):
    """ompi_info shows the public parameters with their defaults, and explains every one."""
    defaults = {"priority": "75", "transports": "auto", "progress": "auto",
                "reproducible": "0", "stall_seconds": "300", "report": "0",
                "allreduce_algorithm": "auto"}
    for name, default in defaults.items():
        if (value := parameters.get(name, {}).get("value")) != default:
            yield f"{name} is {value}, not {default}"
    if "receive_queues" not in parameters:
        yield "receive_queues is missing"
    if (count := sum(name.endswith("_algorithm") for name in parameters)) != 22:
        yield f"{count} collectives have an algorithm parameter"
    yield from (f"{name} has no help" for name, fields in parameters.items() if not fields.get("help"))
    yield from differences_from_manual(parameters)


def differences_from_manual(parameters):
    """A row of docs/parameters.md begins with a parameter's name and its default."""
    with open(f"{HERE}/../../docs/parameters.md", encoding="utf-8") as manual:
        rows = dict(re.findall(r"^\| `([\w<>]+)` \| (?:`(.*?)`|none) \|", manual.read(), re.MULTILINE))
    listed = {re.sub(r"^\w+_algorithm$", "<collective>_algorithm", name): fields.get("value")
              for name, fields in parameters.items()}
    for name in sorted(rows.keys() | listed.keys()):
        if rows.get(name) != listed.get(name):
            yield f"{name} is {listed.get(name)!r} in ompi_info, and {rows.get(name)!r} in the manual"
