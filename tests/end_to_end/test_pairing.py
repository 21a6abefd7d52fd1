"""Shards sort by their numbers and pair by name, and fields line up in time."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from harness import failure, lockstep, sets, write_hdf5
from sources import assert_reads, refusal, save, save_variable, see, write_viewer

ROWS = np.arange(60.0)[:, None]


def numbered(form, labels):
    """A shard for each label, which holds its index among them."""
    for i, label in enumerate(labels):
        path, name = form.format(label).split(":/")
        save(path, [[i]], name)
    return form.format("*")


def test_shards_sort_by_their_numbers():
    orders = {
        "a/x{}.h5:/v": ["1", "2", "09", "10", "100"],
        "groups.h5:/run_{}/v": ["0", "3", "20", "21", "110"],
        "b{}/x.h5:/v": ["1_9", "1_10", "2_1", "10_0", "10_1"],
        "c/t={}.h5:/v": ["-10", "-1.5", "0.125", "0.5", "2"],
        "d/{}.h5:/v": ["2020.1", "2020.2", "2020.9", "2020.10", "2021.1"],
        "f/sst.{}.h5:/v": ["2020.8", "2020.9", "2020.10", "2020.11", "2020.12"],
        "g/{}.h5:/v": ["2019.9.30", "2019.11.2", "2019.11.10", "2019.12.1", "2020.2.1"],
        "h/{}.h5:/v": ["0.10", "0.125", "0.50", "0.75", "1.00"],
        "i/{}.h5:/v": ["2020", "2020.25", "2020.5", "2020.75", "2021"],
        "e/{}.h5:/v": ["2020-01-31", "2020-02-01", "2020-2-2", "2020-10-1", "2021-01-01"],
    }
    unpaired = {"ignore": "shard_names"}
    forms = {
        f"x{i}": ({"source": numbered(*order), **unpaired}, ROWS[:5])
        for i, order in enumerate(orders.items())
    }
    forms["bytewise"] = ({"source": "a/x*.h5:/v", "order": "bytewise"}, ROWS[[2, 0, 3, 4, 1]])
    assert_reads(forms)


def test_a_dot_that_could_mean_two_orders_is_refused():
    assert "v1.10.h5 could be" in refusal({"x": numbered("v{}.h5:/v", ["1.8", "1.9", "1.10"])})


def test_shards_pair_by_name_whatever_their_order():
    labels = ["a", "a_b", "b"]  # a_b_y.h5 sorts before a_y.h5
    x, y = numbered("x/{}.h5:/v", labels), numbered("y/{}_y.h5:/v", labels)
    numbered("z/t2m_{}.h5:/v", labels)
    assert_reads({"x": (x, ROWS[:3]), "y": (y, ROWS[:3]), "z": ("z/*.h5:/v", ROWS[:3])})


def test_a_digit_that_all_names_share_does_not_hide_the_same_digit_elsewhere():
    forms = {"x": "sub{}_T1", "y": "sub{}_seg", "z": "lab{}_v2", "w": "run3_{}_v1"}
    for field, form in forms.items():
        numbered(f"{field}/{form}.h5:/v", [1, 2, 3])
    assert_reads({field: (f"{field}/*.h5:/v", ROWS[:3]) for field in forms})


@pytest.mark.parametrize(
    ("form", "x", "y", "odd"),
    [
        ("{field}_{}.h5:/v", [1, 2, 3], [1, 3, 4], (2, 3)),
        ("{field}_{}.h5:/v", [18, 19], [19, 20], (18, 19)),
        ("{field}_{}.h5:/v", [1], [2], (1, 2)),
        ("{field}_{}.h5:/v", ["2019_1", "2019_2"], ["2020_1", "2020_2"], ("2019_1", "2020_1")),
        ("all.h5:/{}/{field}", ["cat", "dog"], ["cat", "eel"], ("dog", "eel")),
        ("all.h5:/{}/{field}", [1, 2], ["feb", "jan"], (1, "feb")),
    ],
    ids=str,
)
def test_shards_whose_names_do_not_match(form, x, y, odd):
    forms = {field: form.replace("{field}", field) for field in "xy"}
    fields = {"x": numbered(forms["x"], x), "y": numbered(forms["y"], y)}
    message = refusal(fields)
    assert forms["x"].format(odd[0]) in message
    assert forms["y"].format(odd[1]) in message


def test_a_list_pairs_shards_by_its_order():
    x = numbered("x_{}.h5:/v", [1, 2])
    numbered("y_{}.h5:/v", [3, 2])
    assert_reads({"x": (x, ROWS[:2]), "y": (["y_3.h5:/v", "y_2.h5:/v"], ROWS[:2])})


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ({"window": 20}, {"window": 1, "shift": 20}, "same `stride`"),
        ({"window": 5, "stride": 2}, {"window": 1, "shift": 5}, "same `stride`"),
        ({"window": 20}, {"window": 1, "rows": "1:"}, "same `stride`"),
        ({"window": 4, "stride": 4}, {"window": 1, "stride": 1, "shift": 50}, "same `stride`"),
        ({"window": 4}, {}, "`window: 1` and the same `stride`"),
        ({"window": 1}, {"source": "a.h5:/short"}, "'y' has 8 rows"),
        ({"window": 1}, {"source": "a.h5:/short", "window": 1}, "'y' has 8 rows"),
        ({"source": "a.h5:/short", "window": 1}, {}, "'x' has 8 rows"),
        ({"window": 55, "stride": 1}, {"source": "a.h5:/short"}, "'y' has 8 rows"),
    ],
    ids=str,
)
def test_fields_that_do_not_line_up(x, y, cause):
    write_hdf5("a.h5", {"x": ROWS, "short": ROWS[:8]})
    assert cause in refusal({"x": {"source": "a.h5:/x", **x}, "y": {"source": "a.h5:/x", **y}})


def test_trajectories_and_validation_must_line_up_too():
    write_hdf5("a.h5", {"long": ROWS.reshape(2, 30), "short": ROWS[:40].reshape(2, 20)})
    x = {"source": "a.h5:/long", "window": 2, "window_axis": 0}
    write_viewer({"x": x, "y": x}, {"x": x, "y": x | {"source": "a.h5:/short"}})
    assert "'y' has 20 rows" in failure("train", "job.yaml", ranks=2)


def test_fields_that_line_up():
    arrays = {"hourly": ROWS, "daily": ROWS[::6], "windows": ROWS[:9], "constant": ROWS[7:8]}
    write_hdf5("a.h5", arrays)
    forms = {
        "x": ({"source": "a.h5:/hourly", "window": 6}, ROWS.reshape(10, 6, 1)[:9]),
        "slower": ({"source": "a.h5:/daily", "window": 1, "shift": 1}, ROWS[6::6, None]),
        "of its window": ("a.h5:/windows", ROWS[:9]),
        "of all": ("a.h5:/constant", np.full((9, 1), 7)),
    }
    assert_reads(forms)
    shortest = {"source": "a.h5:/windows", "ignore": ["lengths"]}
    assert len(see({"x": {"source": "a.h5:/hourly", "window": 1}, "y": shortest})["x"]) == 9


def test_new_data_does_not_lose_a_lag_that_rows_made():
    def lagged(source):
        return {"x": {"source": source, "rows": ":-1"}, "y": {"source": source, "rows": "1:"}}

    see(lagged(save("a.h5", ROWS)), validation=lagged(save("b.h5", -ROWS)))
    words = ["predict", "run/latest.h5", "--output=o.h5", "--data=x=b.h5:/x", "--data=y=b.h5:/x"]
    assert "fields 'x' and 'y' different `rows`" in failure(*words)


def save_series(path, days, units="days since 2020-01-01", times=None, **attributes):
    source = save_variable(path, ROWS[days], time=np.array(times or days), site=None)
    with h5py.File(path, "a") as file:
        file["time"].attrs.update(units=units, **attributes)
    return source


def test_shards_that_no_number_orders_go_by_their_times():
    for i, month in enumerate(["jan", "feb", "mar", "apr"]):
        save_series(f"x_{month}.nc", [2 * i, 2 * i + 1])
    whole = save_series("y.nc", list(range(8)))
    assert_reads({"x": ("x_*.nc:/x", ROWS[:8]), "y": (whole, ROWS[:8])})
    later = save_series("later.nc", list(range(1, 9)))
    assert "runs from 1 to 8, but that of field 'x' from 0 to 7" in refusal(
        {"x": whole, "y": later}
    )


def test_shards_with_their_own_epochs_go_by_their_times():
    for i, month in enumerate(["jan", "feb", "mar"]):
        save_series(f"x_{month}.nc", [2 * i, 2 * i + 1], f"days since 2020-{i + 1}-1", [0, 1])
    assert_reads({"x": ("x_*.nc:/x", ROWS[:6])})


@pytest.mark.parametrize(
    ("x", "y", "calendar", "days_later"),
    [
        ("2020-02-28", "2020-03-01", "standard", 2),
        ("2100-02-28", "2100-03-01", "standard", 1),
        ("1582-10-04", "1582-10-15", "gregorian", 1),
        ("2020-02-28", "2020-03-01", "noleap", 1),
        ("2020-02-28", "2020-03-01", "360_day", 3),
        ("2019-12-31 18:00:00.0 -6:00", "2020-01-02T00:00:00Z", "proleptic_gregorian", 1),
    ],
)
def test_times_are_compared_across_units(x, y, calendar, days_later):
    x = save_series("x.nc", [0, 1, 2], f"days since {x}", calendar=calendar)
    y = save_series("y.nc", [0, 1, 2], f"hours since {y}", [0, 24, 48], calendar=calendar)
    assert f"runs from {days_later} to {days_later + 2}, but" in refusal({"x": x, "y": y})


def test_fields_whose_imports_dropped_different_rows():
    for name, lacking in {"x": 2, "same": 2, "other": 9, "last": 11}.items():
        Path("t.csv").write_text(
            "a\n" + "".join(f"{'NA' if i == lacking else i}\n" for i in range(12))
        )
        lockstep("import", "csv", "t.csv", "--drop-missing", f"--to=d.h5:/{name}")
    for name in ("other", "last"):
        assert "do not line up from row 2" in refusal({"x": "d.h5:/x", "y": f"d.h5:/{name}"})
    ignored = {"source": "d.h5:/other", "ignore": "gaps"}
    assert len(see({"x": "d.h5:/x", "y": "d.h5:/same", "z": ignored})["y"]) == 11


def test_a_misspelt_word_to_ignore():
    write_viewer({"x": save("a.h5", ROWS)})
    assert "did you mean 'lengths'" in failure(
        "train", "job.yaml", *sets("data.train.x.ignore=length")
    )
