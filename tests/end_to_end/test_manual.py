"""Runs the commands that the README and the manual show, a page at a time."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from harness import BINARY, MPIRUN, UNDER_MPIRUN, evaluate, read_hdf5, step_of, write_hdf5
from pretrained import GPT2, GPT2_SIZES, RESNET, RESNET_SIZES, place

ROOT = Path(__file__).resolve().parents[2]
PATHS = {path.stem: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
PAGES = {page: path.read_text() for page, path in PATHS.items()}

# Mocks of a cluster and of the network.
MOCKS = f"""
mpirun() {{
    while [[ $1 == -* ]]; do shift 2; done
    "{MPIRUN}" --oversubscribe -n 2 "$@"
}}
sbatch() {{
    while [[ $1 == --* ]]; do shift; done
    bash "$@"
}}
srun() {{
    while [[ $1 == --* ]]; do shift; done
    "$@"
}}
export -f srun
scancel() {{ :; }}
sleep() {{ :; }}
curl() {{
    [[ $5 == */gpt2/* ]] && install -D "{GPT2}" "$4" || install -D "{RESNET}" "$4"
}}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def run(*pages, preamble=""):
    """Leaves out the blocks that build Lockstep."""
    if not MPIRUN:
        pytest.skip("mpirun is missing")
    shown = [b for page in pages for b in blocks(page, "sh") if not b.startswith("scripts/")]
    Path("build").symlink_to(BINARY.parent)
    env = os.environ | UNDER_MPIRUN | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    script = "\n".join([MOCKS, preamble, *shown])
    subprocess.run(["bash", "-ec", script], env=env, stdin=subprocess.DEVNULL, check=True)


def fashion(count):
    images = np.random.default_rng(0).integers(256, size=(count, 28, 28), dtype=np.uint8)
    split = {"images": images, "labels": np.arange(count) % 10}
    return {f"{name}/{key}": split[key] for name in ("train", "test") for key in split}


def test_every_page_with_commands_is_accounted_for():
    run_here = {
        "README",
        "first-run",
        "checkpoints",
        "scaling",
        "export",
        "importing",
        "recipes",
        "grid-recipes",
        "pretrained",
    }
    in_test_examples = {"examples"}
    for_other_machines = {"gpus", "installing", "installing-on-a-cluster"}
    benchmarks = {"performance", "processors", "simulated-scaling"}
    with_commands = {page for page in PAGES if blocks(page, "sh")}
    assert with_commands == run_here | in_test_examples | for_other_machines | benchmarks


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_and_the_files_that_a_page_names_exist(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = PATHS[page].parent / file if file else PATHS[page]
        text = target.read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings)]
    directories = "scripts|bench|examples|core|nn|io|dist|launch|tests|tools"
    for name in re.findall(rf"(?<![\w/.-])(?:{directories})/[\w/.-]*\w", PAGES[page]):
        assert name.startswith("examples/data") or list(ROOT.glob(f"{name}*")), name


@pytest.mark.parametrize(
    ("file", "old", "new", "error"),
    [
        ("include/lockstep/tensor.h", "", "", ""),
        ("include/lockstep/tensor.h", "/* Enters a scope. Scopes nest. */\n", "", "_enter has no"),
        ("include/lockstep/tensor.h", "/* a & b */", "", "lk_tensor_and has no comment"),
        ("include/lockstep/tensor.h", "Scopes nest", "They nest", "api-c.md is stale"),
        ("fortran/lockstep.f90", "    ! Frees a trainer.", "\n!", "lk_close has no comment"),
    ],
    ids=["current", "function", "op", "stale", "fortran"],
)
def test_the_api_reference_is_current_and_complete(file, old, new, error):
    for directory in ("docs", "fortran", "include", "tools"):
        shutil.copytree(ROOT / directory, directory)
    Path(file).write_text(Path(file).read_text().replace(old, new))
    done = subprocess.run(
        [sys.executable, "tools/api.py", "--check"], capture_output=True, text=True
    )
    assert (done.returncode != 0) == bool(error), done.stderr
    assert error in done.stderr


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+)\.md\)", PAGES["README"]))
    assert listed == {path.stem for path in ROOT.glob("docs/*.md")}


def outline(text):
    """Without what varies between machines: the values of numbers, and the padding of tables."""
    return " ".join(re.sub(r"\d+\.\d+(e-\d+)?|(?<=is step )\d+", "N", text).split())


def test_first_run(capfd):
    Path("throws.yaml").write_text(blocks("first-run", "yaml")[0])
    run("first-run")
    printed = outline("".join(capfd.readouterr()))
    for shown in "...".join(blocks("first-run", "text")).split("..."):
        assert all(outline(line) in printed for line in shown.splitlines()), shown
    assert evaluate("runs/throws/best.h5")["mae"] < 0.6
    assert np.loadtxt("distances.csv", delimiter=",", skiprows=1)[:, 1] == pytest.approx(
        [40.8, 12.5], abs=2
    )
    assert "narrow" in Path("report.html").read_text()
    assert Path("throws.onnx").stat().st_size > 4 * 4481


@pytest.mark.parametrize("pages", [["README", "export"], ["checkpoints"], ["scaling"]], ids=str)
def test_the_readmes_job(pages):
    Path("job.yaml").write_text(blocks("README", "yaml")[0])
    Path("examples").symlink_to(ROOT / "examples")
    write_hdf5("fashion.h5", fashion(20))
    run(*pages)
    assert step_of("runs/job/latest.h5") == 2


def test_importing():
    Path("iris.csv").write_text(
        "a,b,c,d,species\n5.1,3.5,1.4,0.2,setosa\n7,3.2,4.7,1.4,versicolor\n"
    )
    run("importing")
    assert read_hdf5("iris.h5")["table"][:, -1].tolist() == [0, 1]


def test_recipes():
    image = pytest.importorskip("PIL.Image")
    for job in blocks("recipes", "yaml"):
        Path(job.split()[1]).write_text(job)
    images = {f"pets/{kind}/{i}.png": kind for kind in ("red", "teal") for i in range(10)}
    for path, colour in (images | {"unsorted/a.jpg": "teal", "unsorted/b.png": "red"}).items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        image.new("RGB", (30, 20), colour).save(path)
    run("recipes")

    def column(path, name):
        return [row[name] for row in csv.DictReader(Path(path).read_text().splitlines())]

    assert column("kinds.csv", "class") == ["crow", "wren"]
    assert column("kinds.csv", "ring") == ["0700", "0701"]
    assert evaluate("runs/weighted/best.h5")["f1"] > 0.9
    assert "runs/sweep/1e-2" in Path("sweep.html").read_text()
    assert np.float64(column("masses.csv", "mass")) == pytest.approx([34, 14], abs=1)
    assert column("sorted.csv", "file") == ["unsorted/a.jpg", "unsorted/b.png"]
    assert column("sorted.csv", "class") == ["teal", "red"]
    assert float(column("levels.csv", "level")[-1]) == pytest.approx(10 + 3 * np.sin(150), abs=0.3)


@pytest.mark.exhaustive
def test_grid_recipes(capfd):
    for job in blocks("grid-recipes", "yaml"):
        Path(job.split()[1]).write_text(job)
    Path("examples").symlink_to(ROOT / "examples")
    run("grid-recipes", preamble=f'python3() {{ "{sys.executable}" "$@"; }}')
    subprocess.run([sys.executable, "-c", "".join(blocks("grid-recipes", "python"))], check=True)
    assert "(step: 40)" in capfd.readouterr().out

    forecast = xr.load_dataset("forecast.nc").isel(time=slice(10), step=-1)
    year = xr.load_dataset("era/2020.nc")
    for name in ("z", "t", "t2m"):
        truth = year[name].sel(time=forecast.valid_time.values).values
        persistence = year[name].sel(time=forecast.time).values
        assert abs(forecast[name].values - truth).mean() < 0.3 * abs(persistence - truth).mean()

    volumes = read_hdf5("segmented.h5", "output")
    numbers = sorted(map(int, volumes))
    assert len(numbers) == 6
    assert [n + 1 for n in numbers[::2]] == numbers[1::2]  # both scans of each patient
    for number, logits in volumes.items():
        assert np.mean(logits.argmax(-1) == read_hdf5(f"scans/{number}.h5")["label"]) > 0.97


def test_pretrained():
    """On the small models."""
    image = pytest.importorskip("PIL.Image")
    Path("photos/any").mkdir(parents=True)
    image.new("RGB", (30, 20), "teal").save("photos/any/one.png")
    np.save("tokens.npy", np.arange(70) % 50)
    place("resnet18.yaml", RESNET_SIZES)
    place("gpt2.yaml", GPT2_SIZES)
    job = place("fine-tune.yaml", RESNET_SIZES, "examples/data/fashion.h5", fashion(4))
    job.write_text(re.sub(r', rows: ":\d+"', "", job.read_text()))
    run("pretrained")
    assert read_hdf5("runs/resnet18/classes.h5")["features"].shape == (1, RESNET_SIZES[512])
    assert step_of("runs/fine-tune/latest.h5") == 2
    assert Path("model.safetensors").exists()
