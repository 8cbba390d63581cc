"""The jobs that need a verbs device."""

import re

from jobs import (MEMORY, MISMATCH_LINES, PROGRESS, REQUESTS, SMALL_PIECES, TINY_QUEUES, by_level,
                  forcing, on, rounds_of)
from launch import HERE, Job
from outcome import all_roles, beyond_baseline, one_message, prints
from program_jobs import lammps

SHARED_QUEUES = "S,0,32,16,4:S,4096,32,16,4:S,256,32,16,4:S,256,32,16,4:S,0,32,16,4"


def verbs_algorithms(algorithms):
    """Each round of algorithms meets another way of receiving. None is told the GID to use."""
    no_retry = {"verbs_rnr_retry": 0}
    settings = (no_retry,
                no_retry | {"verbs_inline_bytes": 0},
                {"receive_queues": SHARED_QUEUES},
                no_retry | {"verbs_cache_bytes": 0, "verbs_posting": "classic"},
                no_retry | SMALL_PIECES)
    for index, chosen in enumerate(rounds_of(algorithms)):
        yield forcing(on("verbs", f"algorithms-{index + 1}", 7, "sample",
                         settings[index % len(settings)], seconds=300), chosen)


def verbs_costs():
    """Counted, not timed, because the device may be emulated."""
    def job(name, small, large, *proofs, baseline=None):
        return on("verbs", name, 2,
                  f"barriers={small} small_allreduces={small} large_allreduces={large}",
                  proofs=proofs, baseline=baseline)

    short = job("cost-baseline", 10, 2)
    yield short
    yield job("cost-of-small-calls", 1010, 2, baseline=short, *(
        beyond_baseline(key, 2000, 2199, transport="verbs") for key in ("work_requests", "doorbells")))
    yield job("cost-of-large-calls", 10, 12,
              beyond_baseline("registrations", 0, 0, transport="verbs"),
              beyond_baseline("registration_hits", 10, 1000, transport="verbs"),
              beyond_baseline("copied_bytes", 0, 0), baseline=short)


def on_one_machine(launcher):
    algorithms = launcher.algorithms()
    no_retry = {"verbs_rnr_retry": 0}
    yield from verbs_algorithms(algorithms)
    yield on("verbs", "inline", 2,
             f"start_is_local {MEMORY} {REQUESTS} {PROGRESS} same_signature huge_elements "
             "last_fragment=65536 mixture=200 no_thread mismatches_return mismatch_calls_handler",
             no_retry, proofs=(all_roles("verbs"), *MISMATCH_LINES), seconds=300)
    yield on("verbs", "thread", 3,
             "--threads=multiple sleeping_rank all_asleep=200000 thread_sleeps wait_and_test "
             "persistent_order freed_objects outstanding=400 threads_at_once=100 reproducible",
             no_retry | {"progress": "thread", "reproducible": 1}, seconds=300)
    yield on("verbs", "tiny-queues", 3,
             "credit_stalls receiver_not_ready=1000 sample_world run_ahead=1000 barrier_holds",
             no_retry | SMALL_PIECES | {"receive_queues": TINY_QUEUES},
             proofs=(all_roles("verbs"),), seconds=300)
    # With no transport named, as on a cluster. Then UCX_NET_DEVICES decides whether verbs is used.
    yield forcing(Job("verbs/with-shm", (3, 2), "sample_world matrix_product", over="shm verbs",
                      qpchain={"ucx_devices": "lo"}, environment={"UCX_NET_DEVICES": "all"},
                      round_robin=True, seconds=300), by_level(algorithms), only=False)
    yield Job("verbs/left-out-by-the-site", (1, 1), "barriers=5", over="ucx")
    # Root is exempt from the limit unless it gives up the capability.
    yield Job("verbs/locked-memory-limit", 3, "four_mib sample_world", over="verbs pml",
              qpchain={"transports": "verbs,pml"}, proofs=(one_message("locked", "64"),),
              around_last_rank=("prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"),
              seconds=300)
    yield on("verbs", "program-loads-ucx", 2, "four_mib load_ucx remapped_buffer trimmed_heap", seconds=300)
    yield from verbs_costs()
    yield from on_the_nic()
    yield on("verbs", "soak", 2, "--threads=multiple soak=1000", {"progress": "thread"}, seconds=300)
    yield on("verbs", "killed-rank", 2, "counters killed_rank", ends_in_error=True, seconds=90,
             proofs=(prints("^ok counters"), prints("signal 9")))
    yield lammps(2, "verbs")


def executors(on_host=()):
    """Every started call ran on the NIC, but for those named."""
    def proof(outcome):
        for row in outcome.rows("calls"):
            is_started = row["collective"].endswith("_init") or row["collective"].startswith("i")
            wanted = "nic" if is_started and row["collective"] not in on_host else "host"
            # Open MPI makes its communicators with iallreduces, which stay on the host.
            if row["executor"] != wanted and row["collective"] != "iallreduce":
                yield f"{row['collective']} ran on the {row['executor']}"
        if not outcome.total("messages", transport="verbs", role="gated"):
            yield "no message had the role gated"
    return proof


def on_the_nic():
    nic = {"offload": "nic", "progress": "inline"}
    # The host executor uses shared memory, and the NIC still serves every pair.
    yield Job("verbs/nic-stopped-rank", 3, "stopped_rank", over="shm verbs", qpchain=nic,
              environment={"UCX_NET_DEVICES": "all"}, proofs=(executors(),), seconds=400)
    yield on("verbs", "nic-requests", 4, "freed_requests host_requests requests_in_any_order",
             nic | {"offload_queue_pairs": 20, "verbs_rnr_retry": 0},
             proofs=(executors(on_host=("scatter_init", "reduce_init")),), seconds=300)
    yield on("verbs", "nic-with-thread", 3,
             "--threads=multiple start_is_local sample_world persistent_order freed_objects "
             "outstanding=100 threads_at_once=20 reproducible",
             nic | {"progress": "thread", "reproducible": 1}, seconds=300)
    yield on("verbs", "nic-mismatches", 2, "mismatches_return mismatch_calls_handler", nic,
             proofs=MISMATCH_LINES, seconds=300)


def connects(ranks, peers, over, ends):
    return prints(rf"^qpchain: rank {ranks} reaches rank {peers} for \S+ over {over}",
                  least=3 * ends, most=5 * ends)


def queue_pairs(least, most):
    """The most that the kernel listed at once."""
    def proof(outcome):
        counts = [int(line.split()[-1]) for line in outcome.take("^queue pairs ")]
        if len(counts) != 1 or not least <= counts[0] <= most:
            yield f"the node did not have {least} to {most} queue pairs: {counts}"
    return proof


def past_the_budget():
    spent = r"Open MPI.*\(.*verbs: .*budget of {} queue pairs"
    # Each rank has room for two of its three peers.
    yield Job("verbs/small-budget", 4, "barriers=5 sample_world", over="verbs pml",
              qpchain={"transports": "verbs,pml", "verbose": 1, "verbs_node_queue_pairs": 40},
              proofs=(prints("reaches rank . for sync over rxe0:1", least=4, most=8),
                      prints("reaches rank . for sync over " + spent.format(10), least=4, most=8),
                      prints("reaches rank . for ", most=48), queue_pairs(12, 40)),
              around_job=(f"{HERE}/count-queue-pairs",), seconds=300)
    yield Job("verbs/no-budget-for-ucx", (1, 1), "barriers=5", over="pml",
              qpchain={"verbose": 1, "verbs_node_queue_pairs": 4},
              environment={"UCX_NET_DEVICES": "rxe0:1", "UCX_TLS": "rc_verbs,ud_verbs,self"},
              proofs=(connects("[01]", "[01]", spent.format(4) + ".*ucx: .*queue pairs of its own", 2),))


def packets_of(device, least, most):
    """As the kernel counted them, in percent of those of both devices."""
    def proof(outcome):
        outcome.take("^packets ")
        sent = {name: int(count) for name, count in re.findall(r"(?m)^packets (\S+) (\d+)$", outcome.text)}
        if len(sent) != 2 or not least <= 100 * sent[device] / sum(sent.values()) <= most:
            yield f"{device} did not send {least} to {most}% of the packets: {sent}"
    return proof


def on_two_networks():
    """Where a rank may use both, rank 0 starts on the first network and rank 1 on the second."""
    def job(name, ranks, cases, over, devices, last_devices, *proofs):
        return Job(f"verbs/{name}", ranks, cases, over=over,
                   qpchain={"transports": "verbs,pml", "verbose": 1},
                   environment={"UCX_NET_DEVICES": devices},
                   around_last_rank=("env", f"UCX_NET_DEVICES={last_devices}"),
                   around_job=(f"{HERE}/second-guest-network",), seconds=300, proofs=proofs)

    lost = r".*\(verbs: (at the peer, )?rxe\d:1 does not reach GID "
    cases = "barriers=20 sample_world four_mib"
    yield job("two-rails", 2, "large_allreduces=8", "verbs", "all", "all",
              connects("[01]", "[01]", "rxe0:1" + lost, 2), packets_of("rxe1", 45, 55))
    yield job("other-port", 3, cases, "verbs", "all", "rxe1:1", all_roles("verbs"),
              connects("[01]", "[01]", "rxe0:1" + lost, 2), connects("[02]", "[02]", "rxe1:1" + lost, 2),
              connects("[12]", "[12]", "rxe1:1[^(]*$", 2), packets_of("rxe1", 50, 100))
    yield job("no-path", 3, cases, "verbs pml", "rxe0:1", "rxe1:1",
              connects("[01]", "[01]", "rxe0:1[^(]*$", 2), connects("[01]", 2, "Open MPI" + lost, 2),
              connects(2, "[01]", "Open MPI" + lost, 2), packets_of("rxe1", 0, 5))


def in_guest(launcher):
    """With the jobs that name the guest's devices or change its network."""
    yield from on_one_machine(launcher)
    yield from past_the_budget()
    yield from on_two_networks()
    cut = f"{HERE}/cut-guest-link"
    # Senders retry for 1.1 s.
    yield on("verbs", "link-returns", 2, "idles_through_outage", {"verbs_timeout": 15},
             around_job=(cut, "cut", "5"))
    yield on("verbs", "link-removed", 2, "outlives_its_link", around_job=(cut, "transferring", "0"),
             seconds=120, proofs=(prints(r"^qpchain: error in allreduce on .*: rank \d \(world rank \d, .*\) "
                                         r"lost rank \d \(world rank \d, .*\): .*IBV_", most=2),))


def between_guests(_launcher):
    """softroce-guest --pair, whose cable the caller has made lossy."""
    over_cable = {"plm_rsh_agent": "/run/rsh", "oob_tcp_if_include": "wire0",
                  "btl_tcp_if_include": "wire0"}
    # A short timeout, since many a lost packet is the last of its message.
    yield on("verbs", "lossy-link", (1, 1), "sample_world four_mib barriers=300 mixture=100",
             {"verbs_timeout": 14, "verbs_rnr_retry": 0}, hosts=("192.0.2.1", "192.0.2.2"),
             open_mpi=over_cable, seconds=400, proofs=(all_roles("verbs"),))
