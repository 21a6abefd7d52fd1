"""The Spack package, which builds the source tree that it is in."""

from pathlib import Path

from spack.package import depends_on, license, resource, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage


class Lockstep(CMakePackage):
    """Data-parallel training of neural networks, with MPI and HDF5."""

    git = Path(__file__).resolve().parents[5].as_uri()

    license("Apache-2.0")

    version("main", branch="main")

    variant("cuda", default=False, description="Build the back end for NVIDIA's GPUs")
    variant("fortran", default=False, description="Build the Fortran module")
    variant("importers", default=True, description="Import PNG, JPEG and npz files")

    depends_on("c", type="build")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("cmake@3.18:", type="build")
    depends_on("pkgconfig", type="build")

    depends_on("mpi@3:")
    depends_on("hdf5@1.10.2: +hl")
    depends_on("openblas threads=pthreads")
    depends_on("hwloc@2:")
    depends_on("iconv")
    depends_on("jansson")
    depends_on("libyaml")
    depends_on("sleef@3.4:")
    depends_on("zlib-api")

    depends_on("jpeg", when="+importers")
    depends_on("libpng", when="+importers")
    depends_on("libzip", when="+importers")

    depends_on("cuda@12.3:", when="+cuda")
    depends_on("cudnn@9", when="+cuda")
    depends_on("nccl", when="+cuda")

    # Its own makefile installs no library, so Lockstep's CMake builds one.
    resource(
        name="liblzf",
        url="https://dist.schmorp.de/liblzf/liblzf-3.6.tar.gz",
        sha256="9c5de01f7b9ccae40c3f619d26a7abec9986c06c36d260c179cedd04b89fb46a",
        expand=False,
        placement="archives",
    )

    def cmake_args(self) -> list[str]:
        arguments = [
            self.define("LOCKSTEP_TESTS", False),
            self.define("LOCKSTEP_ARCHIVES", str(Path(self.stage.source_path, "archives"))),
            self.define_from_variant("LOCKSTEP_CUDA", "cuda"),
        ]
        if self.spec.satisfies("~fortran"):
            arguments.append(self.define("CMAKE_Fortran_COMPILER", "NOTFOUND"))
        return arguments
