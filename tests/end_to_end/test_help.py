"""Help, hints, the manual page and bash's completion."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BINARY, failure, lockstep

COMMANDS = ["train", "eval", "predict", "summary", "import", "export", "report", "doctor"]


def help_of(command):
    """Its flags, each with its meaning, and its example."""
    text = lockstep(command, "--help").stdout
    flags = dict(re.findall(r"^  (--\S+) \S* +(.*)", text, re.MULTILINE))
    return flags, re.search(r"^Example: (.*)", text, re.MULTILINE)[1]


def completions(line):
    """As bash asks for them: it parts words at = too, and the last may be empty."""
    words = re.findall(r"=|[^ =]+", line) + [""] * line.endswith(" ")
    script = """
        source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _lockstep lockstep "${COMP_WORDS[-1]#=}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    call = ["bash", "-euc", script, BINARY.parent / "lockstep.bash", *words]
    return subprocess.check_output(call, text=True).split()


@pytest.mark.parametrize("ranks", [None, 2])
def test_version_is_printed_once(ranks):
    assert re.fullmatch(r"lockstep \d+\.\d+\.\d+\n", lockstep("--version", ranks=ranks).stdout)


def test_these_are_all_the_commands():
    assert re.findall(r"^  (\w+)", lockstep("--help").stdout, re.MULTILINE) == COMMANDS


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "doctor"])
def test_example_lacks_nothing_but_its_files(command):
    words = shlex.split(help_of(command)[1].partition("lockstep ")[2])
    assert words[0] == command
    missing = words[2 if command == "import" else 1]
    assert missing in failure(*words)


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("trian job.yaml", "did you mean 'train'?"),
        ("Train job.yaml", "did you mean 'train'?"),
        ("evaluate a.h5", "did you mean 'eval'?"),
        ("pred a.h5", "did you mean 'predict'?"),
        ("help", "did you mean '--help'?"),
        ("job.yaml", "unknown command 'job.yaml'; see `lockstep --help`"),
        ("-v", "did you mean --version?"),
        ("train job.yaml --thraeds=2", "unknown flag --thraeds; did you mean --threads?"),
        ("train job.yaml --time_limit 1h", "did you mean --time-limit?"),
        ("train job.yaml -quiet", "did you mean --quiet?"),
        ("train job.yaml --stop 3", "did you mean --stop-at-step?"),
        ("train job.yaml --output run", "train takes no --output; did you mean --out?"),
        ("predict a.h5 --out b.h5", "predict takes no --out; did you mean --output?"),
        ("train job.yaml --json", "train takes no --json; see `lockstep train --help`"),
        ("train job.yaml --epochs 3", "unknown flag --epochs; see `lockstep train --help`"),
        ("train job.yaml --lr 0.1", "unknown flag --lr; see `lockstep train --help`"),
        ("--out run train job.yaml", "--out must come after a command; see `lockstep --help`"),
        ("doctor --device cdua", "did you mean 'cuda'?"),
        ("doctor --device GPU", "did you mean 'cuda'?"),
        ("doctor --device metal", "--device takes auto|cpu|cuda, not 'metal'"),
        ("import cvs a.csv --to a.h5:/a", "did you mean 'csv'?"),
    ],
)
def test_a_wrong_word_gets_a_hint(line, ending):
    assert failure(*line.split()).endswith(ending)


def test_a_hint_comes_once_under_mpirun():
    assert failure("trian", ranks=2).endswith("did you mean 'train'?")


def test_manual_page_has_all_that_help_has():
    if not shutil.which("man"):
        pytest.skip("man is missing")
    done = subprocess.run(
        ["man", "--warnings", "--local-file", BINARY.parent / "lockstep.1"],
        env=os.environ | {"MANWIDTH": "200", "LC_ALL": "C.UTF-8"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr == ""
    sections = dict(re.findall(r"^   lockstep (\w+)(.*?)(?=^ {0,3}\w)", done.stdout, re.M | re.S))
    everywhere = done.stdout.partition("FLAGS OF EVERY COMMAND")[2]
    assert list(sections) == COMMANDS
    for command, section in sections.items():
        flags, example = help_of(command)
        assert example in section
        for flag, meaning in flags.items():
            assert re.search(rf"{flag}( \S+)?\s+{re.escape(meaning)}\n", section + everywhere)


@pytest.mark.parametrize("command", COMMANDS)
def test_completion_offers_the_flags_that_help_lists(command):
    assert completions(f"lockstep --quiet {command} --") == list(help_of(command)[0])


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("lockstep ", COMMANDS),
        ("lockstep --threads 2 e", ["eval", "export"]),
        ("lockstep --threads ", []),
        ("lockstep import i", ["idx", "images"]),
        ("lockstep import csv ", []),
        ("lockstep train ", []),
        ("lockstep train job.yaml --out eval --i", ["--init", "--init-partial", "--init-unused"]),
        ("lockstep eval a.h5 --device c", ["cpu", "cuda"]),
        ("lockstep eval a.h5 --device=cu", ["cuda"]),
        ("lockstep eval a.h5 --device=", ["auto", "cpu", "cuda"]),
    ],
)
def test_completion_offers_words_or_leaves_files_to_bash(line, offers):
    assert completions(line) == offers


def test_all_is_installed_where_man_and_bash_look():
    subprocess.run(["cmake", "--install", BINARY.parent, "--prefix", Path.cwd()], check=True)
    share = Path("share")
    assert (share / "man/man1/lockstep.1").read_text().startswith(".TH LOCKSTEP 1")
    assert "complete " in (share / "bash-completion/completions/lockstep").read_text()
    assert "definitions" in json.loads((share / "lockstep/job.schema.json").read_text())
    assert os.access(share / "doc/lockstep/examples/get-data", os.X_OK)
    assert not (share / "doc/lockstep/examples/data").exists()
