"""Runs a benchmark under several libraries in turn, and compares them case by case."""

import argparse
import csv
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from sides import (HERE, Command, Failure, Side, add_library_options, require_qpchain, run,
                   size_name, table)

CASES = ("barrier:0 allreduce:8 allreduce:4096 allreduce:65536 allreduce:1048576 bcast:8 bcast:65536 "
         "bcast:1048576 reduce:8 reduce:1048576 allgather:8 allgather:16384 alltoall:8 alltoall:1024 "
         "alltoall:16384 alltoallv:64 reduce_scatter:8 reduce_scatter:16384")

Case = tuple[str, int]
# The least time for a case on a shape, in milliseconds.
Limit = Callable[[str, Case], float]


@dataclass
class Timing:
    shape: str
    side: str
    collective: str
    size: int
    milliseconds: float
    first: float


def parser_for(description: str | None, output: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add_library_options(parser)
    add = parser.add_argument
    add("--rounds", type=int, default=3, help="jobs for each side and shape (default 3)")
    add("--output", type=Path, default=Path(output), metavar="DIR", help=f"default {output}")
    add("--add", action="store_true",
        help="keep the jobs already in DIR/runs.csv; with --rounds 0, only print")
    return parser


def add_cases_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", nargs="+", default=CASES.split(), metavar="COLLECTIVE:BYTES",
                        help="default: 18 cases from a barrier to 1 MiB")


def read(path: Path) -> list[Timing]:
    return [Timing(shape, side, collective, int(size), float(later), float(first))
            for shape, side, collective, size, later, first
            in csv.reader(path.read_text(encoding="utf-8").splitlines())]


def interleave(options: argparse.Namespace, sides: Sequence[Side], jobs: Sequence[str],
               time_job: Callable[[Side, str], Iterable[Timing]]) -> list[Timing]:
    """Each round gives every job to all sides in turn. Figures are paired by their order, so a job is
    saved only when all sides have run it."""
    options.output.mkdir(parents=True, exist_ok=True)
    raw = options.output / "runs.csv"
    timings = read(raw) if options.add and raw.exists() else []
    earlier = {each.side for each in timings}
    if options.rounds and earlier and earlier != {side.name for side in sides}:
        raise Failure(f"--add needs the same libraries as {raw} has: {', '.join(sorted(earlier))}")
    for number in range(options.rounds):
        shift = number % len(sides)
        for job in jobs:
            for side in (*sides[shift:], *sides[:shift]):
                print(f"round {number + 1}: {job}, {side.name}", file=sys.stderr, flush=True)
                timings += time_job(side, job)
            with raw.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file, lineterminator="\n").writerows(map(astuple, timings))
    if not timings:
        raise Failure(f"there is nothing in {raw}")
    return timings


def measure(options: argparse.Namespace, sides: Sequence[Side], shapes: Sequence[str],
            launch: Callable[[Side, str], Command]) -> list[Timing]:
    """Times rounds.c. `launch` gives the command that starts a program on a shape."""
    def time_job(side: Side, shape: str) -> list[Timing]:
        job = run([*launch(side, shape), f"{scratch}/{side.library}", *options.cases])
        if not side.component:
            require_qpchain(job, [case.split(":")[0] for case in options.cases])
        rows = [line.split() for line in job.stdout.splitlines()[-len(options.cases):]]
        return [Timing(shape, side.name, name, int(size), float(later), float(first))
                for name, size, later, first in rows]

    os.environ["OMPI_CC"] = options.cc
    with tempfile.TemporaryDirectory() as scratch:
        for library, mpicc in {side.library: side.mpicc for side in sides}.items():
            run([*mpicc, "-O2", HERE / "rounds.c", "-o", f"{scratch}/{library}"])
        return interleave(options, sides, shapes, time_job)


class Results:
    """Medians over the jobs. `stock` is the side with which first calls are compared."""

    def __init__(self, timings: Sequence[Timing], stock: str) -> None:
        self.stock = stock
        self.jobs: dict[tuple[str, Case], dict[str, list[Timing]]] = {}
        for each in timings:
            by_side = self.jobs.setdefault((each.shape, (each.collective, each.size)), {})
            by_side.setdefault(each.side, []).append(each)
        self.shapes = list(dict.fromkeys(shape for shape, _ in self.jobs))
        self.cases = list(dict.fromkeys(case for _, case in self.jobs))

    def time(self, shape: str, case: Case, side: str) -> float:
        return statistics.median(each.milliseconds for each in self.jobs[shape, case][side])

    def speedup(self, shape: str, case: Case) -> float:
        """Over the fastest peer. Jobs are paired by round: where the machine has a fast and a slow
        state, two sides' medians can fall into different ones."""
        by_side = self.jobs[shape, case]
        return min(statistics.median(theirs.milliseconds / ours.milliseconds
                                     for ours, theirs in zip(by_side["qpchain"], jobs))
                   for side, jobs in by_side.items() if side != "qpchain")

    def added_by_first_calls(self, shape: str, side: str) -> float:
        return sum(statistics.median(each.first - each.milliseconds for each in by_side[side])
                   for (its_shape, _), by_side in self.jobs.items() if its_shape == shape)

    def markdown(self, limit: Limit | None = None) -> str:
        def row(title: str, cell: Callable[[str], str]) -> list[str]:
            return [title, *map(cell, self.shapes)]

        def case_row(case: Case) -> list[str]:
            return row(case[0] + (f", {size_name(case[1])}" if case[1] else ""),
                       lambda shape: f"{self.time(shape, case, 'qpchain'):.2f} "
                                     f"({self.speedup(shape, case):.2f})"
                       if (shape, case) in self.jobs else "")

        def mean(value: Callable[[str, Case], float], only: str | None = None) -> str:
            values = [value(shape, case) for shape, case in self.jobs if only in (None, shape)]
            return f"{statistics.geometric_mean(values):.2f}"

        def over_limit(shape: str, case: Case) -> float:
            assert limit is not None
            return self.time(shape, case, "qpchain") / limit(shape, case)

        lines = [["Call", *self.shapes], *map(case_row, self.cases),
                 row("Speedup, geometric mean", lambda shape: mean(self.speedup, shape)),
                 row("First calls add (stock)", lambda shape:
                     f"{self.added_by_first_calls(shape, 'qpchain'):.0f} "
                     f"({self.added_by_first_calls(shape, self.stock):.0f})")]
        if limit:
            lines.append(row("Times the limit", lambda shape: mean(over_limit, shape)))
        return ("qpchain's milliseconds and, in brackets, its speedup over the fastest other side.\n\n"
                + table(lines)
                + f"\nOver all shapes the geometric mean is {mean(self.speedup)}, and the least "
                + f"{min(self.speedup(*key) for key in self.jobs):.2f}."
                + (f" Calls take {mean(over_limit)} times the limit.\n" if limit else "\n"))


def report(options: argparse.Namespace, text: str) -> None:
    (options.output / "results.md").write_text(text, encoding="utf-8")
    print(text)
