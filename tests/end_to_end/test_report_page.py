"""What a browser makes of the page that `report` writes."""

import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from harness import examples, sets, train, write_job
from reports import HOSTILE, report, train_with_hostile_names, write_job_of_four_logits, write_log


class Drawn(HTMLParser):
    """The elements of page.html after its script has run, each as (tag, attributes, texts)."""

    def __init__(self):
        super().__init__()
        if not shutil.which("chromium"):
            pytest.skip("chromium is missing")
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags = ["--headless", "--no-sandbox", "--enable-logging=stderr", "--user-data-dir=profile"]
        words = ["chromium", *flags, *offline, "--dump-dom", Path("page.html").resolve().as_uri()]
        done = subprocess.run(words, capture_output=True, text=True, check=True, timeout=120)
        assert "CONSOLE" not in done.stderr  # where errors of the script and of shapes would go
        self.elements = []
        self.feed(done.stdout[done.stdout.index("<main>") : done.stdout.index("</main>")])

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs), []))

    def handle_data(self, data):
        self.elements[-1][2].append(data)

    def texts(self, wanted):
        return ["".join(texts) for tag, _, texts in self.elements if tag == wanted]

    def values(self, wanted):
        return [attributes[wanted] for _, attributes, _ in self.elements if wanted in attributes]


def test_a_classifier_with_hostile_names():
    train_with_hostile_names()
    (run,) = report(HOSTILE)
    page = Drawn()
    assert page.texts("h1") == [HOSTILE]
    assert page.values("aria-label") == [
        "Loss",
        HOSTILE + "</script>",
        "Learning rate",
        "Examples a second",
        "ROC curves",
    ]
    assert {HOSTILE + "class", HOSTILE + "layer"} <= set(page.texts("span"))
    assert page.texts("pre")[0].strip() == run["summary"]["job"].strip()
    assert page.texts("img") == page.texts("script") == []
    assert list(map(int, page.texts("td")[:9])) == np.ravel(run["evaluated"]["confusion"]).tolist()
    assert {f"{area:.3f}" for area in run["evaluated"]["roc_auc_per_class"]} <= set(page.texts("b"))


def test_a_logged_matrix_is_shown_with_its_threshold():
    write_job_of_four_logits(["accuracy", {"type": "confusion", "threshold": 1}])
    train("run")
    report("run")
    page = Drawn()
    assert {"Confusion matrix, at threshold 1", "ROC curves"} < set(page.texts("h3"))
    assert page.texts("td")[:4] == ["2", "0", "1", "1"]


def test_each_head_keeps_its_own_tables():
    second = {"input": "b", "target": "z"}
    write_job(
        examples(29) | {"z": np.arange(29) % 2},
        layers=[
            {"type": "dense", "name": "a", "units": 3},
            {"type": "dense", "name": "b", "input": "x", "units": 2},
        ],
        losses=[
            {"type": "cross_entropy"} | head for head in ({"input": "a", "target": "y"}, second)
        ],
        metrics=[{"type": name} | second for name in ("confusion", "roc_curve")],
    )
    train("run")
    (run,) = report("run")
    page = Drawn()
    cards = ["Confusion matrix", "ROC curves", "By class"]
    assert page.texts("h3")[-8:] == ["b against z", *cards, "a against y", *cards]
    cells = [
        "".join(texts)
        for tag, attributes, texts in page.elements
        if tag == "td" and "title" in attributes
    ]
    want = [*np.ravel(run["scores"]["confusion"]), *np.ravel(run["evaluated"]["confusion"])]
    assert (list(map(int, cells)), len(want)) == (want, 4 + 9)


def test_jobs_are_compared_line_by_line():
    write_job(layers=[{"type": "dense", "units": n} for n in (8, 4, 3)], train={"clip_norm": 1})
    train("a")
    train("b", *sets("layers.1.units=8", "train.clip_norm=null"))
    jobs = [run["summary"]["job"].splitlines() for run in report("a", "b")]
    page = Drawn()
    start = max(i for i, (tag, _, _) in enumerate(page.elements) if tag == "pre")
    lines = [texts[0].rstrip("\n") for _, _, texts in page.elements[start + 1 :]]
    assert [[line[2:] for line in lines if line[0] != sign] for sign in "+-"] == jobs
    assert page.texts("ins") == ["+ - {type: dense, units: 8}\n"]
    assert page.texts("del") == ["- - {type: dense, units: 4}\n", "-   clip_norm: 1\n"]


def test_odd_runs_side_by_side():
    write_job({"x": np.eye(40), "y": np.arange(40) // 2}, layers=["scale"], train={"steps": 1})
    train("many")
    phases = {"data": 1, "compute": 5, "communication": 2, "update": 0}
    times = {f"{name}_seconds": seconds for name, seconds in phases.items()}
    write_log("timed", [{"step": i, "seconds": 10 * i, "loss": 1} | times for i in (5, 10, 12)])
    losses = [1e-320, None, 1e308, -1e308, None]
    write_log("wild", [{"step": i, "loss": x, "lr": None} for i, x in enumerate(losses)])
    write_log("empty", [])
    report("many", "timed", "wild", "empty")
    page = Drawn()
    assert not re.search("NaN|Infinity|undefined", " ".join(page.values("d") + page.texts("text")))
    assert "× marks 2 values that were NaN or infinite." in page.texts("p")  # noqa: RUF001
    assert "50% 20% 10% 20%" in " ".join(page.texts("b"))
    assert len(page.texts("canvas")) == 1
    assert any("6 weakest of 20" in text for text in page.texts("p"))
