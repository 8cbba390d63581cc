"""A job, and how mpirun is made to run it."""

import os
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from functools import cached_property

from outcome import Outcome

HERE = os.path.dirname(os.path.abspath(__file__))

# All traffic stays on this machine, and ranks that outnumber the cores take turns.
OPEN_MPI = {
    "oob_tcp_if_include": "lo",
    "btl_tcp_if_include": "lo",
    "pml": "ob1",
    "mpi_yield_when_idle": 1,
    "odls_base_sigkill_timeout": 0,
}
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "UCX_NET_DEVICES": "lo",
    "UCX_TLS": "tcp,self",
}


@dataclass
class Job:
    name: str
    # A number of ranks on this machine, or the number on each of several loopback nodes.
    ranks: int | tuple
    # The arguments of mpi_cases, or of the program named below.
    cases: str
    # Exactly these transports must appear in the report. None if qpchain is not to run it all.
    over: str | None = "shm"
    # Parameters without their coll_qpchain_ prefix, and Open MPI's own. None removes a default.
    qpchain: dict = field(default_factory=dict)
    open_mpi: dict = field(default_factory=dict)
    environment: dict = field(default_factory=dict)
    round_robin: bool = False
    bound: bool = False
    # Commands that go in front of mpirun, of every rank, and of the last rank alone.
    around_job: tuple = ()
    around_ranks: tuple = ()
    around_last_rank: tuple = ()
    # Functions from outcome.py, beside those that every job must satisfy.
    proofs: tuple = ()
    ends_in_error: bool = False
    # In place of mpi_cases. It may print what it likes, and starts in an empty folder.
    program: tuple = ()
    # The nodes' addresses, if not loopback ones.
    hosts: tuple = ()
    # A job that the proofs compare this one with.
    baseline: "Job | None" = None
    seconds: int = 120


def variable(parameter):
    return f"OMPI_MCA_coll_qpchain_{parameter}"


class Launcher:
    def __init__(self, prefix, program, mpirun="mpirun", ompi_info="ompi_info", patience=1,
                 preload=None):
        self.prefix = os.path.abspath(prefix)
        self.component_path = f"{self.prefix}/lib/openmpi:SYSTEM_DEFAULT"
        self.program = os.path.abspath(program)
        self.mpirun = mpirun
        self.ompi_info = ompi_info
        self.patience = patience
        self.preload = preload

    @cached_property
    def listing(self):
        """All that ompi_info says of qpchain."""
        return subprocess.run(
            [self.ompi_info, "--parsable", "--level", "9", "--param", "coll", "qpchain"],
            env={**os.environ, "OMPI_MCA_mca_base_component_path": self.component_path},
            stdout=subprocess.PIPE, text=True, check=True, timeout=120 * self.patience).stdout

    @cached_property
    def parameters(self):
        """What ompi_info says of each of qpchain's parameters: {name: {field: text}}."""
        found = {}
        for name, key, text in re.findall(r":param:coll_qpchain_(\w+):(\w+):(.*)", self.listing):
            found.setdefault(name, {})[key] = text.strip('"')
        if not found:
            raise SystemExit(f"ompi_info finds no qpchain in {self.component_path}")
        return found

    @cached_property
    def series(self):
        """Of Open MPI, as in "5.0"."""
        return re.search(r"\) (\d+\.\d+)", subprocess.check_output([self.mpirun, "--version"], text=True))[1]

    @property
    def build(self):
        return self.program.removesuffix("/test/mpi/mpi_cases")

    def algorithms(self):
        """{collective: [algorithm]}, from the help texts, so that a new one is tested at once."""
        return {
            name.removesuffix("_algorithm"): re.search(r"\(auto, (.*?)\)", fields["help"])[1].split(", ")
            for name, fields in self.parameters.items() if name.endswith("_algorithm")
        }

    def parameters_of(self, job):
        # A job that hangs says where before it is ended.
        qpchain = {"report": 1, "stall_seconds": int(job.seconds * self.patience / 2)}
        # With early calls, pml in the report would not show that a pair has fallen back to it.
        return qpchain | {"early_calls": 0} | job.qpchain

    def open_mpi(self, job, qpchain):
        """mpirun and its options."""
        open_mpi = dict(OPEN_MPI)
        # This launcher refuses loopback, so scripts/debian-root gives it a network of its own.
        if self.series != "4.1":
            del open_mpi["oob_tcp_if_include"]
        options = ["--bind-to", "core:overload-allowed" if job.bound else "none"]
        if isinstance(job.ranks, int):
            size = job.ranks
            options += ["--oversubscribe"]
        else:
            size = sum(job.ranks)
            addresses = job.hosts or (f"127.0.0.{node}" for node in range(2, 255))
            hosts = (f"{address}:{ranks}" for address, ranks in zip(addresses, job.ranks))
            options += ["--host", ",".join(hosts), "--map-by", "node" if job.round_robin else "slot"]
            open_mpi |= {"plm_rsh_agent": f"{HERE}/loopback-node", "plm_rsh_no_tree_spawn": 1,
                         "rtc": "^hwloc"}
            # loopback-node gives each node an interface of its own.
            if self.series == "6.0":
                del open_mpi["btl_tcp_if_include"]
        open_mpi |= job.open_mpi | {f"coll_qpchain_{name}": v for name, v in qpchain.items()}
        for name, value in open_mpi.items():
            if value is not None:
                options += ["--mca", name, str(value)]
        return [self.mpirun, *options, "-n", str(size)]

    def rank_command(self, job):
        last = job.around_last_rank
        return [*([f"{HERE}/on-last-rank", str(len(last)), *last] if last else []), *job.around_ranks,
                *(job.program or [self.program]), *job.cases.split()]

    def command(self, job):
        # Past mpirun, which on Open MPI 5 overrides -x and gives --mca to PMIx too.
        settings = [f"OMPI_MCA_mca_base_component_path={self.component_path}"]
        if self.preload:
            settings += [f"LD_PRELOAD={self.preload}"]
        return [*job.around_job, *self.open_mpi(job, self.parameters_of(job)), "env", *settings,
                *self.rank_command(job)]

    def run(self, job):
        command = self.command(job)
        # Two files, because mpirun forwards each stream in pieces that may end within a line.
        with (tempfile.TemporaryDirectory() as events, tempfile.TemporaryFile() as output,
              tempfile.TemporaryFile() as errors):
            environment = os.environ | ENVIRONMENT | job.environment
            process = subprocess.Popen(
                command, env=environment | {"QPCHAIN_TEST_EVENTS": events}, start_new_session=True,
                cwd=events, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
            try:
                status = process.wait(job.seconds * self.patience)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                end(process)
            output.seek(0)
            errors.seek(0)
            # Open MPI 5 ends some of its messages with a null.
            text = (output.read() + errors.read()).decode(errors="replace").replace("\0", "")
            return Outcome(command, status, text)


def end(process):
    """Gives mpirun the chance to end its ranks before it is killed."""
    for how in signal.SIGTERM, signal.SIGKILL:
        if process.poll() is not None:
            return
        os.killpg(process.pid, how)
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            continue
