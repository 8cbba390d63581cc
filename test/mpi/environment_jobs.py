"""Jobs whose process, limits, numbers or parameter files are not the usual ones."""

from launch import HERE, Job
from outcome import no_report, prints, ran_algorithms

ONLY_UCX = {"transports": "ucx"}
# hwloc would say that its x86 part cannot work there.
MEMCHECK = ("env", "HWLOC_COMPONENTS=-x86",
            "valgrind", "--quiet", f"--suppressions={HERE}/open-mpi.supp")


def loading():
    yield Job("environment/no-ucx", 2, "barriers=1 ucx_absent")
    yield Job("environment/turned-off", 2, "barriers=1 ucx_absent", over=None,
              qpchain={"priority": -1}, proofs=(no_report,))
    yield Job("environment/process-state", (1, 1), "process_state", over="ucx")
    # What a site has set for other software may leave UCX nothing to work with.
    for tls in "rc", "sm":
        yield Job(f"environment/ucx-tls-{tls}", (1, 1), "sample_world", over="pml",
                  around_ranks=("env", f"UCX_TLS={tls}"), proofs=(prints(r"UCX +(WARN|ERROR)", least=0, most=8),))
    for attempt in range(1, 5):
        yield Job(f"environment/never-waited-{attempt}", 3, "never_waited", over="ucx",
                  qpchain=ONLY_UCX | {"progress": "thread"})


def limits():
    yield Job("limits/address-space", 8, "spare_address_space ucx_absent", over="pml",
              qpchain={"alltoall_algorithm": "pairwise"})
    for case in "spare_address_space", "spare_data", "spare_files":
        yield Job(f"limits/nodes-{case}", (1, 1), f"{case} ucx_absent", over="pml")
    # Just above what the transport asks for.
    yield Job("limits/enough-for-ucx", (1, 1), "spare_address_space=264", over="ucx")
    yield Job("limits/no-shm-on-two-nodes", (2, 1), "sample_world", over="pml ucx",
              qpchain={"shm_directory": "/absent"})
    # Open MPI maps 4 MiB for each rank.
    for ranks, over in (4, "shm"), (15, "pml"):
        yield Job(f"limits/dev-shm-{ranks}", ranks, "room_for_the_library ucx_absent", over=over,
                  around_job=(f"{HERE}/private-shm", "64m"), proofs=(prints("^left in /dev/shm"),),
                  open_mpi={"btl_vader_segment_size": 4 << 20})


def memcheck():
    yield Job("memcheck/shm", 2, "undefined_data defined_results", around_ranks=MEMCHECK)
    yield Job("memcheck/one-rank", 2, "undefined_data defined_results", around_last_rank=MEMCHECK)
    yield Job("memcheck/ucx", (1, 1), "defined_results", over="ucx", around_last_rank=MEMCHECK,
              proofs=(prints("valgrind ignores shmget", least=0),))
    yield Job("memcheck/pml", (1, 1), "defined_results", over="pml", around_last_rank=MEMCHECK,
              qpchain={"transports": "pml"})


def special_values():
    for mode in 0, 1:
        yield Job(f"special-values/reproducible-{mode}", 2, "special_values", qpchain={"reproducible": mode})


def parameter_files():
    path = f"{HERE}/hand-written.conf"
    proofs = (prints("^qpchain: ignoring coll_qpchain_progres, which is not a parameter"),
              prints("^qpchain: ignoring COLL_QPCHAIN_REPORT, which is not a parameter"),
              ran_algorithms({"allreduce": "ring", "bcast": "pipelined"}))
    in_home = ("sh", "-c", f'mkdir .openmpi && cp "{path}" .openmpi/mca-params.conf && HOME=$PWD "$@"', "sh")
    yield Job("parameter-files/user", 2, "sample_world", around_job=in_home, proofs=proofs)
    yield Job("parameter-files/tune", 2, "sample_world", proofs=proofs,
              around_ranks=("env", f"OMPI_MCA_mca_base_envar_file_prefix={path}"))


def all_jobs():
    return [*loading(), *limits(), *memcheck(), *special_values(), *parameter_files()]
