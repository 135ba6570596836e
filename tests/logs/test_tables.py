import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tandem
from tandem import UsageError

COLUMNS = {"observations": ["Temp °C", "Flow"], "actions": ["Valve"], "reward": "Profit"}
ALL = COLUMNS | {"episode": "Batch", "time": "Time"}
HEADER = ["Time", "Batch", "Temp °C", "Flow", "Valve", "Profit"]
START = datetime.datetime(2024, 3, 14, 12, 58)


def rows():
    """Two batches of four rows, a minute apart. Row n has the temperature 60.5 + n."""
    return [
        [START + datetime.timedelta(minutes=n), f"B{n // 4}", 60.5 + n, 1200.25 + n, 10.5 * (n % 3), n - 2.75]
        for n in range(8)
    ]


def text(table=None, separator=",", date="%Y-%m-%d %H:%M:%S", number=str, header=HEADER):
    def cell(value):
        if isinstance(value, datetime.datetime):
            return value.strftime(date)
        return number(value) if isinstance(value, float) else str(value)

    return "".join(separator.join(map(cell, row)) + "\n" for row in [header, *(table or rows())])


def load(content, encoding="utf-8", **columns):
    Path("log.csv").write_bytes(content.encode(encoding))
    return tandem.Dataset("log.csv", **ALL | columns)


def transitions(data):
    """Each as (temperature, flow, valve, profit, next temperature)."""
    steps = data._steps
    return [
        (*steps.observation[n - 1], steps.action[n, 0], steps.reward[n], steps.observation[n, 0])
        for n in np.flatnonzero(~steps.first)
    ]


def expected(*numbers):
    return [(*rows()[n][2:], rows()[n + 1][2]) for n in numbers]


CLEAN = expected(0, 1, 2, 4, 5, 6)
GERMAN = text(
    separator=";", date="%d.%m.%Y %H:%M", number=lambda x: f"{x:_}".replace(".", ",").replace("_", ".")
)
FORMS = {
    "clean": (text(),),
    "semicolons, decimal commas and thousands": (GERMAN, "cp1252"),
    "tabs in UTF-16": (text(separator="\t").replace("\n", "\r\n"), "utf-16"),
    "a BOM and a title": ("Reactor 3, March\nValve log\n\n" + text(), "utf-8-sig"),
    "empty rows and totals": (text().replace("\n", "\n\n,,,,,\n") + "Total,,,,1,2",),
    "other case and spaces": (text(header=[f" {name.upper()}" for name in HEADER]),),
    "units": (text([["", "", "°C", "l/h", "%", "EUR"], *rows()]),),
    "month first": (text(date="%m/%d/%Y %I:%M:%S %p"),),
    "zones": (text(date="%Y-%m-%dT%H:%M:%S+01:00"),),
    "newest first": (text(rows()[::-1]),),
    "accountants' signs": (text(number=lambda x: f"({-x})" if x < 0 else f'"{x:,}"'),),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_same_data(form):
    data = load(*FORMS[form])
    assert transitions(data) == CLEAN
    assert data.summary == {"transitions": 6, "episodes": 2, "rows": 8, "missing": 0, "gaps": 0}
    assert data.action_space == spaces.Box(0, 21, (1,))


def test_newest_first_is_seen_even_if_the_time_is_not_named():
    assert transitions(load(text(rows()[::-1]), time=None)) == CLEAN


def test_frames_and_parquet_give_the_same_data():
    frame = pd.DataFrame(rows(), columns=HEADER)
    frame.to_parquet("log.parquet")
    for source in (frame, frame.set_index("Time"), frame.astype(str), "log.parquet"):
        assert transitions(tandem.Dataset(source, **ALL)) == CLEAN


@pytest.mark.parametrize(
    ("column", "value", "left"),
    [(2, "", (0, 1, 2, 6)), (4, "#N/A", (0, 1, 2, 4, 6)), (5, "nan", (0, 1, 2, 4, 6)), (1, "", (0, 1, 2, 6))],
)
def test_a_missing_value_is_counted_and_never_bridged(column, value, left, caplog):
    table = rows()
    table[5][column] = value
    data = load(text(table))
    assert transitions(data) == expected(*left)
    assert data.summary["missing"] == 1 and "1 had a missing value" in caplog.text


def test_a_gap_in_time_is_counted_and_never_bridged():
    data = load(text(rows()[:2] + rows()[3:]), episode=None)
    assert transitions(data) == expected(0, 3, 4, 5, 6)
    assert data.summary["gaps"] == 1


def test_a_row_that_terminates_needs_no_next_one():
    table = [[*row, "TRUE" if n == 3 else ""] for n, row in enumerate(rows())]
    steps = load(text(table, header=[*HEADER, "Trip"]), terminated="Trip", episode=None)._steps
    assert steps.reward[steps.terminated].tolist() == [0.25]
    assert (~steps.first).sum() == 7


def test_a_reward_may_be_a_function():
    data = load(text(), reward=lambda before, action, reward, after: after[0] - before[0] + action[0])
    assert [each[3] for each in transitions(data)] == [1 + each[2] for each in CLEAN]


def changed(row, column, value):
    table = rows()
    table[row][column] = value
    return text(table)


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (text(), {"actions": ["Vlave"]}, "no column 'Vlave'. Did you mean 'Valve'"),
        ("Title\n\n" + changed(5, 3, "off scale"), {}, "Row 9 has 'off scale' in the column 'Flow'"),
        (changed(2, 0, "noon"), {}, "Row 4 has 'noon' in the column 'Time'"),
        (changed(2, 3, "1,200.5"), {}, "Row 4 has more cells than the header"),
        (text(separator=";", number=lambda x: f"{x % 9 + 1:.3f}"), {}, "may have decimals or thousands"),
        (text(header=[*HEADER[:5], "Valve"]), {"reward": "Flow"}, "'Valve' could mean columns 5 and 6"),
        (text(), {"action_space": spaces.Box(0, 1, (1,))}, "logged actions are outside"),
        (text(), {"reward": None}, "which of the table's columns hold the reward"),
        (",".join(HEADER), {}, "no rows of data"),
        ("PK\x03\x04", {}, "a workbook"),
    ],
)
def test_bad_input_names_its_cause(content, columns, message):
    with pytest.raises(UsageError, match=message):
        load(content, **columns)


def test_a_table_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**6))
    frame = pd.DataFrame(np.zeros((40_000, 6)), columns=HEADER)
    with pytest.raises(UsageError, match=r"40,000 or so rows make 1\.3 MB of arrays.*1\.0 MB of memory"):
        tandem.Dataset(frame, **ALL)
    with pytest.raises(UsageError, match="or so rows make"):
        load(text(rows() * 2000))


@pytest.mark.parametrize(
    ("controller", "noise", "warning"),
    [(lambda x: 0 * x + 3, 0, "never varies"), (np.tanh, 0, "with no noise"), (np.tanh, 0.1, None)],
)
def test_logs_that_can_teach_little_get_a_warning(controller, noise, warning, caplog):
    level, flow, jitter = np.random.default_rng(0).normal(size=(3, 2000))
    frame = pd.DataFrame(
        {"Temp °C": level, "Flow": flow, "Valve": controller(level) + noise * jitter, "Profit": flow}
    )
    tandem.Dataset(frame, **COLUMNS)
    assert warning in caplog.text and "'Valve'" in caplog.text if warning else not caplog.text


def test_a_split_is_by_whole_episodes_or_else_in_time():
    kept, held = load(text()).split(0.5)
    assert sorted([transitions(kept), transitions(held)]) == [CLEAN[:3], CLEAN[3:]]
    kept, held = load(text(), episode=None).split(0.3)
    assert (transitions(kept), transitions(held)) == (expected(0, 1, 2, 3, 4), expected(5, 6))
