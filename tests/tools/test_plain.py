import itertools
import json
from collections import deque
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest

from rxllm import ToolCall
from rxllm.tools.results import result_of

MANY = list(range(2000))
DAY = datetime(2024, 5, 1, 12)


def sent(value):
    return json.loads(result_of(ToolCall("1", "tool", {}), value).content)


@dataclass
class Report:
    value: object


class Model(pydantic.BaseModel):
    value: object


@pytest.mark.parametrize(
    "kind", [np.array, pd.Series, pd.Index, pd.array, pd.Categorical, pl.Series, deque, iter]
)
def test_a_long_sequence_is_whole(kind):
    assert sent(kind(MANY)) == MANY


@pytest.mark.parametrize("holder", [dict, Report, Model, SimpleNamespace])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_table_is_whole_at_any_depth(holder, frame):
    assert sent([holder(value=frame({"n": MANY}))]) == [{"value": [{"n": n} for n in MANY]}]


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (
            pd.DataFrame({"n": [1, 2], "x": [0.5, None], "at": [DAY, None], "k": pd.array([None, 3])}),
            [
                {"n": 1, "x": 0.5, "at": "2024-05-01T12:00:00", "k": None},
                {"n": 2, "x": None, "at": None, "k": 3},
            ],
        ),
        (pl.DataFrame({"x": [float("nan")], "on": [date(2024, 5, 1)]}), [{"x": None, "on": "2024-05-01"}]),
        (pd.DataFrame({"n": [1, 2]}).iloc[1:], [{"index": 1, "n": 2}]),
        (pd.Series([4], index=pd.Index([DAY], name="at")), [{"at": "2024-05-01T12:00:00", "value": 4}]),
        (
            pd.DataFrame({"a": ["x"], "b": [1], "n": [2]}).groupby(["a", "b"]).agg({"n": ["sum"]}),
            [{"a": "x", "b": 1, "n.sum": 2}],
        ),
        (pd.DataFrame([[1, 2]], columns=["n", "n"]), {"columns": ["n", "n"], "rows": [[1, 2]]}),
        (pd.DataFrame(columns=["n"]), {"columns": ["n"], "rows": []}),
        (np.array([[1, np.nan], [np.inf, -np.inf]]), [[1, None], ["inf", "-inf"]]),
        (np.array([DAY, "NaT"], dtype="datetime64[ns]"), ["2024-05-01T12:00:00.000000000", None]),
        (np.array([(1, "a")], dtype=[("n", "i4"), ("s", "U1")]), [{"n": 1, "s": "a"}]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (np.array([1.5], dtype=np.longdouble), ["1.5"]),
        ({np.int64(1): np.float64(0.5), (1, 2): np.bool_(True)}, {"1": 0.5, "[1,2]": True}),
        ({pd.Timestamp(DAY): pd.NaT, np.str_("a"): np.array(3)}, {"2024-05-01T12:00:00": None, "a": 3}),
        (Report([DAY, Path("a"), range(2)]), {"value": ["2024-05-01T12:00:00", "a", [0, 1]]}),
    ],
)
def test_values_labels_and_gaps_survive(value, data):
    assert sent(value) == data


@pytest.mark.parametrize(
    ("value", "why"), [(pl.LazyFrame({"n": [1]}), "collect"), (itertools.count(), "more than")]
)
def test_what_cannot_be_sent_whole_is_an_error(value, why):
    with pytest.raises((TypeError, ValueError), match=why):
        sent(value)
