"""The jobs that run other programs than mpi_cases."""

import os
from dataclasses import replace

from launch import HERE, Job
from outcome import answers_as_baseline, no_report, one_message, prints, ran

APPS = os.path.normpath(f"{HERE}/../apps")


def beside_stock(name, ranks, program, answers, count, *proofs, over="shm", **rest):
    """`answers` matches the `count` lines that stock Open MPI must print alike."""
    stock = Job(f"stock/{name}-{ranks}", ranks, "", program=program, over=None, seconds=300,
                open_mpi={"coll": "^qpchain"}, **rest)
    return replace(stock, name=f"{over}/{name}-{ranks}", over=over, open_mpi={}, baseline=stock,
                   qpchain={"transports": over}, proofs=(answers_as_baseline(answers, count), *proofs))


def lammps(ranks, over="shm"):
    return beside_stock("lammps", ranks, ("lmp", "-log", "none", "-in", f"{APPS}/melt.lammps"),
                        r"^ +\d+( +-?\d+\.\d{6}){5}", 6, ran("allreduce", 50), over=over)


def applications(launcher):
    for ranks in 2, 4:
        yield lammps(ranks)
        # hpcc reads and writes files in its folder. Line 11 gives the rows of its grid, which must
        # hold all ranks, or rank 0 may have no residual to print.
        for_hpcc = ("sh", "-c", f'sed "11s/.*/{ranks // 2}/" "{APPS}/hpccinf.txt" >hpccinf.txt && '
                                '"$@" && cat hpccoutf.txt', "sh")
        yield beside_stock("hpcc", ranks, ("hpcc",),
                           r"^(Success=1|HPL_RnormI=|PTRANS_residual=0$|MPIRandomAccess\w*_Errors=0)", 5,
                           ran("allreduce"), ran("alltoall"), around_job=for_hpcc)
        yield beside_stock("fortran", ranks, (f"{launcher.build}/user_operation",), "^answer ", 5,
                           ran("allreduce", 4), ran("iscan"))
        yield beside_stock("mpi4py", ranks, ("/usr/bin/python3", f"{APPS}/word_count.py"), "^answer ", 4,
                           ran("iallreduce"), ran("alltoallv"))


def open_mpi_5(launcher):
    """What Open MPI 4.1 lacks."""
    programs = f"{launcher.build}/test/ompi5"
    yield Job("ompi5/sessions", 3, "", program=(f"{programs}/sessions",),
              proofs=(ran("barrier", 2), prints("^answer 3$", 2, 2)))
    yield Job("ompi5/device-buffers", 3, "", program=(f"{programs}/device_buffers",),
              proofs=(ran("allreduce_init", 8), prints("^answer right$")))
    yield Job("ompi5/ulfm", 2, "small_allreduces=1", over=None, open_mpi={"mpi_ft_enable": 1},
              proofs=(no_report, one_message("not used", "ULFM")))
    # A component that was built for Open MPI 4.1.
    other = f"OMPI_MCA_mca_base_component_path={launcher.build}/other-release:SYSTEM_DEFAULT"
    yield Job("ompi5/other-release", 2, "small_allreduces=1", over=None, around_ranks=("env", other),
              proofs=(no_report, one_message("not used", "built for Open MPI 4.1", f"this is {launcher.series}")))
    yield Job("ompi5/half-precision", 5, "half_precision")
    if launcher.series != "5.0":
        yield Job("ompi6/large-count-forms", 4, "large_count_forms")
        yield Job("ompi6/count-past-int-max", 2, "count_past_int_max", seconds=300)
