"""What a browser makes of the page that `report` writes."""

import re

import numpy as np

from harness import examples, logged, sets, step_of, train, write_job
from reports import (
    HOSTILE,
    drawn,
    report,
    train_with_hostile_names,
    write_job_of_four_logits,
    write_log,
)

LOSS = "svg[aria-label=Loss]"


def curve(page, label, chart=LOSS):
    return drawn(page, chart, f"g[aria-label='{label}'] > .line")


def assert_near(got, want, height):
    """To a fifth of a pixel, where the values span so much."""
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=0, atol=height / 1000)


def write_zigzag(steps=100):
    losses = [3 + (-1) ** step + step / 50 for step in range(1, steps + 1)]
    write_log("run", [{"step": i + 1, "loss": x, "loss_max": x} for i, x in enumerate(losses)])
    report("run")
    return np.array(losses)


def test_smoothing_is_a_centred_moving_average(browser):
    losses = write_zigzag()
    page = browser.open()
    assert_near(curve(page, "training")[:, 1], losses, 4)
    assert page.each(".of-bands", "e.checkVisibility()") == [False]
    page.click("input[type=range]", across=0.99)
    assert page.each("output") == ["20 steps"]
    want = [losses[i - min(i, 10) : i + min(i, 10) + 1].mean() for i in range(100)]
    assert_near(curve(page, "training")[:, 1], want, 4)
    assert_near(drawn(page, LOSS, ".band")[:100, 1], losses, 4)
    assert page.each(".of-bands", "e.checkVisibility()") == [True]


def test_dragging_zooms_and_a_button_or_a_double_click_undoes_it(browser):
    losses = write_zigzag()
    page = browser.open()
    box, ticks = page.box(LOSS), page.each(f"{LOSS} text.x", "+e.getAttribute('x')")
    start, end = (
        (box["x"] + ticks[0] + x * (ticks[-1] - ticks[0]), box["y"] + 99) for x in (0.605, 0.405)
    )
    for undo in (lambda: page.click("button"), lambda: page.click(LOSS, clicks=2)):
        page.drag(start, end)
        steps, values = curve(page, "training").T
        assert_near(steps, [40.5, *range(41, 61), 60.5], 100)
        assert_near(values[1:-1], losses[40:60], 4)
        assert float(page.each(f"{LOSS} text.y")[-1]) < losses.max()
        undo()
        assert len(curve(page, "training")) == 100


def test_a_mean_lies_amid_its_steps_and_a_short_last_line_makes_no_jump(browser):
    lines = {50: 0.45, 100: 0.25, 150: 0.25, 151: 0.76}
    write_log("run", [{"step": step, "loss": x, "loss_max": x} for step, x in lines.items()])
    report("run")
    page = browser.open()
    steps, values = curve(page, "training").T
    assert_near(steps, [25.5, 75.5, 126], 150)
    assert_near(values, [0.45, 0.25, 0.26], 0.6)
    assert_near(drawn(page, LOSS, ".band")[:, 1].max(), 0.76, 0.6)
    box = page.box(LOSS)
    page.mouse("Moved", box["x"] + 0.85 * box["width"], box["y"] + 99)
    assert page.each(".tip > div") == ["steps 101 to 151", "training0.26"]


def test_runs_share_a_chart_for_each_loss_and_show_what_differs(browser):
    data = examples(29)
    losses = [
        {"type": "cross_entropy", "target": "y"},
        {"name": "size", "type": "mse", "target": 0},
    ]
    write_job(data, data | {"y": (data["y"] + 1) % 3}, losses=losses, train={"optimizer": "adam"})
    train("runs/a")
    train("runs/b", *sets("layers.0.units=9", "train.optimizer.lr=0.5"))
    report("runs")
    page = browser.open()
    assert page.each(".overview th code") == ["layers.0.units", "train.optimizer.lr"]
    rows = page.each(".overview tbody tr", "[...e.cells].slice(0, 3).map(c => c.textContent)")
    assert rows == [["runs/a", "6", "not set"], ["runs/b", "9", "0.5"]]
    page.each(".card input:checked", "e.click()")  # the linear scale
    for chart, key in {LOSS: "loss", "svg[aria-label='loss/size']": "loss/size"}.items():
        height = np.ptp([float(tick) for tick in page.each(f"{chart} text.y")])
        for run in ("runs/a", "runs/b"):
            for split, title in {"train": "training", "validation": "validation"}.items():
                got = curve(page, f"{run}: {title}", chart)
                assert_near(got[:, 0], logged(run, "step", split), 12)
                assert_near(got[:, 1], logged(run, key, split), height)
            (best,) = drawn(page, chart, f"g[aria-label='{run}: validation'] .best")
            step = step_of(f"{run}/best.h5")
            assert_near(best[0], step, 12)
            assert_near(best[1], logged(run, key, "validation")[step // 4 - 1], height)
    page.click(".controls input")
    assert page.each(f"{LOSS} > g", "e.ariaLabel") == ["runs/a: validation", "runs/b: validation"]
    page.choose("x axis", 1)
    assert "seconds" in page.each(f"{LOSS} text")


def test_a_classifier_with_hostile_names(browser):
    train_with_hostile_names()
    (run,) = report(HOSTILE)
    page = browser.open()
    assert page.each("h1") == [HOSTILE]
    charts = ["Loss", HOSTILE + "</script>", "Examples/s", "ROC curves"]
    assert page.each(".plot > svg", "e.ariaLabel") == charts
    assert {HOSTILE + "class", HOSTILE + "layer"} <= set(page.each("span"))
    assert page.each("pre") == [run["summary"]["job"]]
    assert page.each("main img, main script") == []
    assert list(map(int, page.each("td")[:9])) == np.ravel(run["evaluated"]["confusion"]).tolist()
    assert {f"{area:.3f}" for area in run["evaluated"]["roc_auc_per_class"]} <= set(page.each("b"))


def test_a_logged_matrix_is_shown_with_its_threshold(browser):
    write_job_of_four_logits(["accuracy", {"type": "confusion", "threshold": 1}])
    train("run")
    report("run")
    page = browser.open()
    assert {"Confusion matrix, at threshold 1", "ROC curves"} < set(page.each("h3"))
    assert page.each("td")[:4] == ["2", "0", "1", "1"]


def test_each_head_keeps_its_own_tables(browser):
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
    page = browser.open()
    cards = ["Confusion matrix", "ROC curves", "By class"]
    assert page.each("h3")[-8:] == ["b against z", *cards, "a against y", *cards]
    cells = page.each("td[title]")
    want = [*np.ravel(run["scores"]["confusion"]), *np.ravel(run["evaluated"]["confusion"])]
    assert (list(map(int, cells)), len(want)) == (want, 4 + 9)


def test_jobs_are_compared_line_by_line(browser):
    write_job(layers=[{"type": "dense", "units": n} for n in (8, 4, 3)], train={"clip_norm": 1})
    train("a")
    train("b", *sets("layers.1.units=8", "train.clip_norm=null"))
    jobs = [run["summary"]["job"].splitlines() for run in report("a", "b")]
    page = browser.open()
    lines = page.each("pre > *", "e.textContent.slice(0, -1)")
    assert [[line[2:] for line in lines if line[0] != sign] for sign in "+-"] == jobs
    assert page.each("ins") == ["+ - {type: dense, units: 8}\n"]
    assert page.each("del") == ["- - {type: dense, units: 4}\n", "-   clip_norm: 1\n"]


def test_odd_runs_side_by_side(browser):
    write_job({"x": np.eye(40), "y": np.arange(40) // 2}, layers=["scale"], train={"steps": 1})
    train("many")
    phases = {"data": 1, "compute": 5, "communication": 2, "update": 0}
    times = {f"{name}_seconds": seconds for name, seconds in phases.items()}
    write_log("timed", [{"step": i, "seconds": 10 * i, "loss": 1} | times for i in (5, 10, 12)])
    losses = [1e-320, None, 1e308, -1e308, None]
    write_log("wild", [{"step": i, "loss": x, "lr": None} for i, x in enumerate(losses)])
    write_log("empty", [])
    report("many", "timed", "wild", "empty")
    page = browser.open()
    assert not re.search(
        "NaN|Infinity|undefined",
        " ".join(page.each("path", "e.getAttribute('d')") + page.each("text")),
    )
    assert "× marks 2 values that were NaN or infinite." in page.each("p")  # noqa: RUF001
    assert "63% 25% 13%" in " ".join(page.each("b"))
    assert "8 s a step, plus 2 s for validation, saving and the rest" in page.each("span")
    assert len(page.each("canvas")) == 1
    assert any("6 weakest of 20" in text for text in page.each("p"))
