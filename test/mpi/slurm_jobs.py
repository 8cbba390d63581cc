"""Jobs that srun starts, on the two nodes of test/slurm/with-cluster."""

from dataclasses import replace

from jobs import PROGRESS, REQUESTS, mismatch, refused
from launch import OPEN_MPI, Job, Launcher
from outcome import one_message, only_the_board, saw


class SlurmLauncher(Launcher):
    """Every setting is in srun's environment, as it is in a job script."""

    def command(self, job):
        # The nodes share /dev/shm, where the names of Open MPI's own segments would collide.
        open_mpi = OPEN_MPI | {"btl": "self,tcp", "mca_base_component_path": self.component_path}
        open_mpi |= {f"coll_qpchain_{name}": v for name, v in self.parameters_of(job).items()}
        settings = [f"OMPI_MCA_{name}={value}" for name, value in (open_mpi | job.open_mpi).items()
                    if value is not None]
        nodes = (job.ranks,) if isinstance(job.ranks, int) else job.ranks
        return ["env", *settings, "srun", "--mpi=pmix", f"--nodes={len(nodes)}", f"--ntasks={sum(nodes)}",
                f"--distribution={'cyclic' if job.round_robin else f'plane={nodes[0]}'}", *self.rank_command(job)]


def all_jobs(launcher):
    one_node = Job("slurm/one-node", 4, f"sample predefined_communicators {REQUESTS} {PROGRESS}",
                   proofs=(saw(nodes=1),))
    two_nodes = Job("slurm/two-nodes", (2, 2), "sample_world mixture=300", over="shm ucx",
                    proofs=(saw(nodes=2),))
    yield one_node
    yield two_nodes
    yield Job("slurm/board", 4, "barriers=20 small_allreduces=100", proofs=(only_the_board,))
    yield replace(two_nodes, name="slurm/cyclic", ranks=(3, 2), round_robin=True, over="shm pml",
                  qpchain={"transports": "shm,pml"})
    # A wrapper deals the ranks out to the two sockets. Only each rank knows where it is.
    yield Job("slurm/domains", 4, "sample_world", proofs=(saw(domains=2),),
              around_ranks=("sh", "-c", 'exec taskset --cpu-list $((SLURM_LOCALID % 2)) "$@"', "sh"))
    yield Job("slurm/lazy-exchange", (2, 2), "sample_world", over="shm ucx",
              open_mpi={"pmix_base_async_modex": 1, "pmix_base_collect_data": 0})
    yield Job("slurm/background", (1, 1), "sleeping_rank all_asleep", over="ucx",
              qpchain={"progress": "thread"})
    # The launcher's host names and process ids are in the message.
    yield Job("slurm/fatal-mismatch", (1, 1), "mismatch_is_fatal", ends_in_error=True, proofs=(
        mismatch("allreduce", "MPI_COMM_WORLD", "rank 0 has 32 bytes, rank 1 has 16$"),))
    yield replace(refused("", {"progress": "sometimes"}, "auto", ranks=(2, 1)), name="slurm/bad-parameter")
    yield Job("slurm/missing-on-one-node", (1, 1), "small_allreduces=1", ends_in_error=True,
              around_ranks=("sh", "-c", '[ $SLURM_PROCID = 0 ] || unset OMPI_MCA_mca_base_component_path; exec "$@"', "sh"),
              proofs=(one_message("world rank 1 on host", "runs without qpchain"),))

    # As the modulefile sets it, so srun itself has the loader too.
    preload = {"LD_PRELOAD": f"{launcher.prefix}/lib/libqpchain-loader.so", "QPCHAIN_REPORT": "1",
               "QPCHAIN_EARLY_CALLS": "0"}
    for job in one_node, two_nodes:
        yield replace(job, name=f"{job.name}-preload", cases="--blocking sample_world", environment=preload,
                      open_mpi={"mca_base_component_path": None})
