"""What the tests of the built commands share. They start at the top of a build tree."""

import csv
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path.cwd()
QPCHAIN = BUILD / "qpchain"
BENCH = BUILD / "qpchain-bench"
COMPONENTS = BUILD / ".libs"
PATH_VARIABLE = "OMPI_MCA_mca_base_component_path"
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith(("OMPI_MCA_", "QPCHAIN_"))},
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "UCX_NET_DEVICES": "lo",
}
LAUNCH = ["--oversubscribe", "--bind-to", "none"]
BRIEFLY = ["-i", "2", "-x", "0", "--trials", "1", "--csv"]


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.home = Path(tempfile.mkdtemp(prefix="qpchain test "))
        self.addCleanup(shutil.rmtree, self.home)

    def call(self, *command, status=0, **environment):
        """Standard output and then standard error."""
        self.job = subprocess.run(
            [str(word) for word in command], cwd=self.home, text=True, capture_output=True,
            env={**ENVIRONMENT, "HOME": str(self.home), **environment}, timeout=300, check=False)
        output = self.job.stdout + self.job.stderr
        self.assertEqual(self.job.returncode, status, output)
        return output

    def write(self, name, text, mode=0o644):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        path.chmod(mode)
        return path

    def bench(self, ranks, *arguments, launch=(), status=0):
        return self.call(QPCHAIN, "run", "-n", ranks, *LAUNCH, "--mca", "coll_qpchain_report", "1",
                         *launch, BENCH, *arguments, status=status)

    def compile(self, source, *options):
        makefile = (BUILD / "Makefile").read_text(encoding="utf-8")
        self.call(re.search(r"^MPICC = (.*)", makefile, re.MULTILINE)[1], HERE / source, *options)

    def rows(self):
        return list(csv.DictReader(self.job.stdout.splitlines()))
