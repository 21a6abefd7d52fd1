"""What a browser makes of the page that `report` writes."""

import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from harness import train, write_job
from reports import HOSTILE, report, train_with_hostile_names, write_log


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
