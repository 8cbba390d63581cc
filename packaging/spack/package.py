# mypy: disable-error-code="import", allow-subclassing-any
"""The Spack recipe, for Spack 1.0 or later. docs/install.md says how to use it."""

import os
import re
from pathlib import Path

from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack.package import (
    EnvironmentModifications,
    conflicts,
    depends_on,
    license,
    requires,
    variant,
    version,
)


class Qpchain(AutotoolsPackage):
    """MPI collectives that run as chains of tasks on shared memory, verbs or UCX: an Open MPI
    component, and a preload library for any MPI."""

    # The tarball is the one that `make dist` writes, from a mirror or the current folder.
    url = f"file://{os.getcwd()}/qpchain-0.1.0.tar.gz"
    manual_download = True

    license("BSD-3-Clause")

    version("0.1.0")

    variant("component", default=False, description="Build the Open MPI component")
    variant("preload", default=True, description="Build the preload library, for any MPI")
    variant("ucx", default=True, description="Build the ucx transport")
    variant("ompi_source", default="none", values=str, when="+component",
            description="A configured source tree of that Open MPI, if it lacks its internal headers")

    requires("platform=linux")
    conflicts("~component~preload", msg="qpchain needs at least one front end")
    conflicts("%gcc@:10", msg="qpchain needs C++20")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("nlohmann-json@3.9:", type="build")
    depends_on("cmocka", type="test")
    depends_on("python", type="test")

    depends_on("mpi@3:", type=("build", "link", "run"))
    # Spack's own build of Open MPI leaves the internal headers out, hence ompi_source.
    depends_on("openmpi@4.1:", when="+component", type=("build", "link", "run"))
    depends_on("hwloc@2:")
    depends_on("rdma-core@35:")
    depends_on("ucx@1.13:", when="+ucx")

    def configure_args(self) -> list[str]:
        option = "--with-ompi" if self.spec.satisfies("+component") else "--with-mpi"
        source = self.spec.variants["ompi_source"].value if self.spec.satisfies("+component") else "none"
        return [
            *([] if source == "none" else [f"--with-ompi-source={source}"]),
            f"{option}={self.spec['mpi'].mpicc}",
            *self.enable_or_disable("preload"),
            *self.with_or_without("ucx"),
            "--enable-tests" if self.run_tests else "--disable-tests",
        ]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        """What qpchain's own modulefile does."""
        if self.spec.satisfies("~component"):
            env.append_path("LD_PRELOAD", self.prefix.lib.join("libqpchain-loader.so"))
            return
        path = "OMPI_MCA_mca_base_component_path"
        env.prepend_path(path, self.prefix.lib.openmpi)
        env.append_path(path, "SYSTEM_DEFAULT")
        env.append_path(path, "USER_DEFAULT")
        # From 5.0 on, Open MPI would give PMIx the same path, and PMIx refuses foreign components.
        # Only configure has found PMIx's own folder, which Spack does not know for an external MPI.
        if self.spec.satisfies("^openmpi@5:"):
            modulefile = Path(self.prefix.share.modulefiles.qpchain, str(self.version))
            for name, folder in re.findall(r"setenv (PMIX_\w+) \{(.*)\}", modulefile.read_text("utf-8")):
                env.set(name, folder)
