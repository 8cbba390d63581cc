"""How a job is run with the preload library, under Open MPI's launcher or MPICH's."""

import subprocess
from dataclasses import replace
from functools import cached_property

from launch import HERE, Launcher, variable


def own_variable(parameter):
    return f"QPCHAIN_{parameter.upper()}"


def in_own_spelling(word):
    """For a word of a job's command that sets a parameter as Open MPI spells it."""
    if not word.startswith(variable("")):
        return word
    name, value = word.removeprefix(variable("")).split("=", 1)
    return f"{own_variable(name)}={value}"


class PreloadLauncher(Launcher):
    @cached_property
    def is_hydra(self):
        return "HYDRA" in subprocess.check_output([self.mpirun, "--version"], text=True)

    def algorithms(self):
        """{collective: [algorithm]}, from the message that a wrong name gets."""
        def ask(*words):
            answer = subprocess.run([f"{self.prefix}/bin/qpchain", "explain", *words], text=True,
                                    capture_output=True, check=False).stderr
            return answer.splitlines()[0].split("one of ")[1].split(", ")
        return {name: [each for each in ask(name, "--algorithm", "?") if each not in ("auto", "library")]
                for name in ask("?") if name[0] != "i" and not name.endswith("_init")}

    def hydra(self, job):
        if isinstance(job.ranks, int):
            placement = ["-n", str(job.ranks)]
        else:
            nodes = [(f"127.0.0.{node}", ranks) for node, ranks in enumerate(job.ranks, 2)]
            if job.round_robin:
                nodes = [(host, 1) for turn in range(max(job.ranks)) for host, ranks in nodes if turn < ranks]
            placement = ["-launcher", "rsh", "-launcher-exec", f"{HERE}/loopback-node", "-hosts",
                         ",".join(f"{host}:{ranks}" for host, ranks in nodes), "-n", str(sum(job.ranks))]
        # MPICH 4.0 can hang in MPI_Finalize over UCX's TCP, with qpchain or without.
        return [self.mpirun, "-localhost", "127.0.0.1", "-genv", "UCX_TLS", "sm,tcp,self",
                *(["-bind-to", "core"] if job.bound else []), *placement]

    def command(self, job):
        settings = [f"{own_variable(name)}={value}" for name, value in self.parameters_of(job).items()
                    if value is not None]
        libraries = filter(None, [self.preload, f"{self.prefix}/lib/libqpchain-pmpi.so"])
        job = replace(job, around_last_rank=tuple(map(in_own_spelling, job.around_last_rank)))
        return [*job.around_job, *(self.hydra(job) if self.is_hydra else self.open_mpi(job, {})),
                "env", f"LD_PRELOAD={':'.join(libraries)}", *settings, *self.rank_command(job)]
