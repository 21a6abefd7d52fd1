"""The installed library, as another project sees it, and the examples built against it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import (
    BINARY,
    MPIRUN,
    UNDER_MPIRUN,
    failure,
    lockstep,
    read_hdf5,
    train,
    write_hdf5,
    write_job,
)

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/library"


def run(*words, env=None):
    done = subprocess.run(
        list(map(str, words)),
        env=os.environ | UNDER_MPIRUN | (env or {}),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def numbers(*words):
    return [float(number) for number in re.findall(r"\d+\.\d+", run(*words))]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, to a path with a space."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BINARY.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "the prefix")


@pytest.fixture(scope="module")
def built(prefix):
    source = shutil.copytree(EXAMPLES, prefix.parent / "project")
    run("cmake", "-S", source, "-B", source / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", source / "build")
    return source / "build"


@pytest.mark.parametrize("program", ["heat", "heat_fortran"])
def test_a_simulation_trains_its_surrogate_alike_on_any_ranks(built, program):
    if not (built / program).exists():
        pytest.skip("there is no Fortran compiler")
    launch = [built / program, EXAMPLES / "heat.yaml"]
    [alone], [three] = (numbers(MPIRUN, "--oversubscribe", "-n", n, *launch) for n in (1, 3))
    assert alone < 0.02
    assert three == pytest.approx(alone, abs=2e-4)

    write_hdf5("new.h5", {"x": np.array([[0.5, -0.25, 0.0]])})
    lockstep("predict", "heat.h5", "--data", "stencil=new.h5:/x", "--output", "out.h5")
    assert read_hdf5("out.h5")["output"] == pytest.approx(0.2, abs=0.02)
    assert "a program must feed it" in failure("train", EXAMPLES / "heat.yaml")


def test_fortran_refuses_an_unopened_trainer_and_swapped_axes(prefix, built):
    if not (built / "heat_fortran").exists():
        pytest.skip("there is no Fortran compiler")
    Path("CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.18)
        project(swapped C Fortran)
        find_package(lockstep REQUIRED)
        add_executable(swapped swapped.f90)
        target_link_libraries(swapped lockstep::fortran)""")
    Path("job.yaml").write_text("""
        data: {train: {x: {shape: [3]}, y: {shape: [2]}}}
        layers: [{type: dense, units: 2}]
        losses: [{type: mse, target: y}]
        train: {optimizer: adam}""")
    Path("swapped.f90").write_text("""
        use lockstep
        type(lk_trainer) :: t
        real :: x(3, 5) = 1, right(2, 5), swapped(5, 2)
        if (lk_predict(t, right) /= lk_invalid) error stop 4
        print *, lk_message()
        if (lk_open(t, "job.yaml") /= lk_ok) error stop 1
        call lk_give(t, "x", x)
        if (lk_predict(t, right) /= lk_ok) error stop 2
        call lk_give(t, "x", x)
        if (lk_predict(t, swapped) == lk_ok) error stop 3
        print *, lk_message()
        end""")
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    unopened, swapped = run("build/swapped").splitlines()
    assert "never opened" in unopened
    assert "[5, 2]" in swapped


def test_fortran_resumes_a_run_of_the_first_release_with_its_old_shapes(prefix):
    if not (module := next(prefix.rglob("liblockstep_fortran.a"), None)):
        pytest.skip("there is no Fortran compiler")
    shutil.copy(EXAMPLES.parents[1] / "tests/first_release/shards/stopped.h5", "old.h5")
    Path("job.yaml").write_text("""
        data: {train: {x: {shape: [3, 3, 1]}, y: {shape: [5, 5, 1]}}}
        layers:
          - standardize
          - {type: conv_transpose2d, channels: 1, kernel: 3, stride: 2, padding: same}
        losses: [{type: mse, target: y}]
        train: {dtype: f64, optimizer: adam}""")
    Path("resumed.f90").write_text("""
        use lockstep
        type(lk_trainer) :: t
        real(8) :: x(1, 3, 3, 1) = 1, y(1, 5, 5, 1)
        if (lk_open(t, "job.yaml") /= lk_invalid) error stop 1 ! today the output is 6 x 6
        call lk_close(t)
        if (lk_open(t, "job.yaml", resume="old.h5") /= lk_ok) error stop lk_message()
        call lk_give(t, "x", x)
        if (lk_predict(t, y) /= lk_ok) error stop lk_message()
        print "(f12.8)", y
        end""")
    libraries = [module, module.with_name("liblockstep.so")]
    run("gfortran", f"-I{prefix}/include/lockstep", "resumed.f90", *libraries, "-o", "resumed")
    printed = run("./resumed", env={"LD_LIBRARY_PATH": str(module.parent)})
    write_hdf5("one.h5", {"x": np.ones((1, 3, 3, 1))})
    lockstep("predict", "old.h5", "--data", "x=one.h5:/x", "--output", "out.h5")
    expected = read_hdf5("out.h5")["output"].ravel()
    assert np.float64(printed.split()) == pytest.approx(expected, abs=1e-7)


def test_the_custom_layer_fits_a_wave(built):
    assert numbers(built / "custom_layer")[0] < 0.01


def test_hashing_finds_most_neighbours_among_few_points(built):
    recall, share = numbers(built / "nearest")
    assert recall > 0.9
    assert share < 0.15


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_frames_built_through_pkg_config(prefix, linking):
    folder = next(prefix.rglob("pkgconfig")).parent
    link = Path("libraries")  # pkg-config's words would need a shell to keep their spaces
    link.symlink_to(prefix)
    folder = link / folder.relative_to(prefix)
    words = ["pkg-config", "--cflags", "--libs", "lockstep", *["--static"] * (linking == "static")]
    flags = run(*words, env={"PKG_CONFIG_PATH": str(folder / "pkgconfig")}).split()
    if linking == "static":
        flags[flags.index("-llockstep")] = "-l:liblockstep.a"
    run("cc", EXAMPLES / "frames.c", *flags, "-o", "frames")

    rows, columns = np.mgrid[:220, :168]
    np.save("in.npy", np.stack([rows, columns, rows * 0 + 9], -1).astype("u1"))
    run(
        "./frames",
        "in.npy",
        "out.npy",
        env={"LD_LIBRARY_PATH": str(folder) * (linking == "shared")},
    )
    rows, columns = np.mgrid[18:102, :84] * 2 + 0.5
    assert np.load("out.npy").dtype == "u1"
    assert abs(np.load("out.npy") - (0.299 * rows + 0.587 * columns + 0.114 * 9)).max() < 0.501


def test_the_manuals_program_predicts(prefix):
    manual = (EXAMPLES.parents[1] / "docs/library.md").read_text()
    Path("main.c").write_text(re.search(r"```c\n(#include.*?)```", manual, re.DOTALL)[1])
    library = next(prefix.rglob("liblockstep.so"))
    run("cc", "-Wall", "-Werror", f"-I{prefix}/include", "main.c", library, "-o", "main")
    write_job()
    train(".")
    write_hdf5("one.h5", {"x": np.arange(1.0, 6)[None]})
    lockstep("predict", "best.h5", "--data", "x=one.h5:/x", "--output", "out.h5")
    printed = run("./main", env={"LD_LIBRARY_PATH": str(library.parent)})
    assert float(printed) == pytest.approx(read_hdf5("out.h5")["output"][0, 0], rel=1e-5)
    assert (prefix / "share/doc/lockstep/docs/library.md").read_text() == manual


def test_only_the_public_api_is_exported_and_it_links_from_cpp(prefix):
    headers = " ".join(path.read_text() for path in prefix.glob("include/lockstep/*.h"))
    declared = set(re.findall(r"\w+", headers))
    reference = (prefix / "share/doc/lockstep/docs/api-c.md").read_text()
    included = run("cc", "-M", f"-I{prefix}/include", prefix / "include/lockstep/lockstep.h")
    assert all(path.name in included for path in prefix.glob("include/lockstep/*.h"))
    for flag, name in (("-D", "liblockstep.so"), ("-g", "liblockstep.a")):
        library = next(prefix.rglob(name))
        exported = re.findall(r" \w (\S+)", run("nm", flag, "--defined-only", library))
        assert "lk_tensor_add" in exported
        assert set(exported) <= set(re.findall(r"(\w+)[(;]", reference))
        assert {name for name in exported if name not in declared or name[:3] != "lk_"} == set()
    Path("main.cpp").write_text(
        "#include <lockstep/lockstep.h>\n"
        "int main() { return !lk_version() || lk_tensor_zeros(nullptr, LK_F32, lk_shape{1, {2}}); }"
    )
    strict = ["-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{prefix}/include"]
    run("c++", *strict, "main.cpp", library.with_suffix(".so"), "-o", "main")
    run("./main", env={"LD_LIBRARY_PATH": str(library.parent)})
