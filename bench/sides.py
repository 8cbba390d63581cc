"""What the comparisons in this folder share: the libraries that take part, and how to run them."""

import argparse
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# All ranks are on this machine, so no library needs any other interface.
LOOPBACK = {
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
}

# Open MPI 6's components for the ranks of one node.
NODE_COMPONENTS = ("xhc", "acoll")

Command = Sequence[str | Path]


class Failure(Exception):
    pass


@dataclass
class Side:
    name: str
    library: str  # whose binaries it runs: system, openmpi5, openmpi6, ucc or mpich
    mpicc: Command
    launch: Command
    component: str = ""  # which Open MPI must select, unless the side is qpchain or MPICH

    @property
    def may_fail(self) -> bool:
        """These are off by default, and can crash or hang, as xhc does without XPMEM."""
        return self.component in NODE_COMPONENTS


def run(command: Command, check: bool = True) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    try:
        job = subprocess.run(words, env={**LOOPBACK, **os.environ}, text=True, capture_output=True,
                             stdin=subprocess.DEVNULL, timeout=600, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"cannot run {words[0]}: {error}") from error
    if check and job.returncode != 0:
        raise Failure(f"{' '.join(words)} ended with status {job.returncode}:\n{job.stderr}")
    return job


def version_of(mpirun: str | Path) -> str:
    found = re.search(r"\d+\.\d+(\.\d+)?", run([mpirun, "--version"]).stdout)
    if not found:
        raise Failure(f"{mpirun} --version names no version")
    return found[0]


def add_library_options(parser: argparse.ArgumentParser) -> None:
    def system_tool(name: str) -> str:
        return shutil.which(name + ".openmpi") or name

    built = HERE.parent / "build-check/prefix/bin/qpchain"
    add = parser.add_argument
    add("--qpchain", default=built if built.exists() else "qpchain", metavar="PATH",
        help="the qpchain command (default: the one that scripts/demo built, else from PATH)")
    add("--mpicc", default=system_tool("mpicc"), help="of the Open MPI that qpchain was built for")
    add("--mpirun", default=system_tool("mpirun"), help="of the same Open MPI")
    add("--cc", default="cc", help="the compiler behind every mpicc")
    add("--openmpi5", type=Path, metavar="PREFIX", help="an Open MPI 5 installation")
    add("--ucc", type=Path, metavar="PREFIX", help="an Open MPI that was built with UCC")


def tools_of(options: argparse.Namespace, library: str) -> tuple[str, Command, str | Path]:
    """The library's name, its mpicc and its mpirun."""
    if library == "system":
        return library, [options.mpicc], options.mpirun
    prefix = getattr(options, library).resolve()
    # Open MPI 4 and 5 name their libraries alike, so the loader could take the wrong one.
    mpicc = [prefix / "bin/mpicc", f"-Wl,--disable-new-dtags,-rpath,{prefix}/lib"]
    return library, mpicc, prefix / "bin/mpirun"


def open_mpi_sides(options: argparse.Namespace, components: Sequence[str],
                   interface: str = "lo", of_openmpi6: Sequence[str] = ()) -> list[Side]:
    """qpchain, its Open MPI with each of the components, and the other Open MPIs in `options`."""
    def side(label: str, library: str, component: str, *settings: str) -> Side:
        _, mpicc, mpirun = tools_of(options, library)
        version = version_of(mpirun)
        launch: list[str | Path] = [mpirun] if component else [options.qpchain, "run"]
        # Open MPI 5's launcher refuses loopback if there is any other interface.
        if version.startswith("4.") or interface != "lo":
            launch += ["--mca", "oob_tcp_if_include", interface]
        for setting in (*settings, "coll=^qpchain" if component else "coll_qpchain_report=1"):
            launch += ["--mca", *setting.split("=")]
        return Side(label.format(version), library, mpicc, launch, component)

    sides = [side("qpchain", "system", "")]
    for library, names in ("system", components), ("openmpi6", of_openmpi6):
        for name in names:
            raised = [] if name == "tuned" else [f"coll_{name}_priority=100"]
            if name == "acoll":
                raised.append("coll_acoll_comm_size_thresh=2")  # by default it declines below 16 ranks
            sides.append(side(f"Open MPI {{}} {name}", library, name, *raised))
    if options.openmpi5:
        sides.append(side("Open MPI {} default", "openmpi5", "tuned"))
    if options.ucc:
        sides.append(side("UCC in Open MPI {}", "ucc", "ucc", "coll_ucc_enable=1",
                          "coll_ucc_priority=100"))
    return sides


def require_qpchain(job: subprocess.CompletedProcess[str], collectives: Sequence[str]) -> None:
    """A component that is missing or declines does so silently."""
    for name in collectives:
        if not re.search(rf"qpchain: collective={name}\w* algorithm=(?!library)", job.stderr):
            raise Failure(f"qpchain did not run {name}: its report is\n{job.stderr}")
    if found := re.search(rf"collective=({'|'.join(collectives)}) fallbacks=.*", job.stderr):
        raise Failure(f"qpchain passed some calls down: {found[0]}")


def rows_of_numbers(job: subprocess.CompletedProcess[str]) -> list[list[str]]:
    """The results that the yardstick or OSU printed, without headings and launchers' notices."""
    return [line.split() for line in job.stdout.splitlines() if re.fullmatch(r"[ \d.]*\d *", line)]


def find_osu(folder: str | Path, name: str) -> Path:
    for path in sorted(Path(folder).rglob(name)):
        if path.is_file() and os.access(path, os.X_OK):
            return path
    raise Failure(f"there is no {name} under {folder}")


def size_name(size: int) -> str:
    for unit, name in [(1 << 20, "MiB"), (1 << 10, "KiB")]:
        if size >= unit:
            return f"{size / unit:.3g} {name}"
    return f"{size} B"


def table(lines: Sequence[Sequence[str]]) -> str:
    """Markdown, with the first line as its head and all but the first column set right."""
    rule = ["---", *["--:"] * (len(lines[0]) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], rule, *lines[1:]))
