"""Turns whatever a tool returns into JSON, whole.

The `str` of a table or an array leaves out its middle, so these are read as data. They are recognised by
their methods, so pandas, polars and numpy are never imported.
"""

import math
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping, Sized
from datetime import datetime, timedelta
from itertools import islice
from types import SimpleNamespace
from typing import Any

import msgspec

from rxllm.protocol.json import dumps
from rxllm.tools.measurements import without_measurements

_LONGEST_ITERATOR = 1_000_000  # an iterator may never end
_AS_THEY_ARE = (str, int, bool, type(None))
# Methods that give all of the data: of numpy, pandas and torch; polars; Arrow; SciPy; xarray and many SDKs.
_EXPORTS = ("tolist", "to_list", "to_pylist", "toarray", "to_dict")


def to_json_text(value: Any) -> str:
    """The JSON of any value. An object with no form as data is given as its `str`."""
    return dumps(_plain(value)).decode()


def _plain(value: Any) -> Any:
    builtins = msgspec.to_builtins(
        without_measurements(value),
        # pandas' dates are subclasses of these, which msgspec would misread: NaT as January 1 of the year 1.
        builtin_types=(datetime, timedelta),
        enc_hook=lambda unknown: without_measurements(_unpacked(unknown)),
    )
    return _finished(builtins)


def _finished(value: Any) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float):
        # JSON has no infinity, and null would say that the value is missing, as it does for NaN.
        return str(value) if math.isinf(value) else None if math.isnan(value) else value
    if isinstance(value, dict):
        return {_key(key): _finished(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finished, value))
    return msgspec.to_builtins(value) if type(value) in (datetime, timedelta) else _plain(_unpacked(value))


def _key(key: Any) -> str:
    plain = _finished(key)
    return plain if isinstance(plain, str) else dumps(plain).decode()


def _unpacked(value: Any) -> Any:
    """One step towards JSON, for a type that msgspec does not know."""
    kind = type(value)
    if kind.__name__ in ("NaTType", "NAType", "MaskedConstant"):
        return None
    if isinstance(value, str | UserString):
        return "".join(map(str, value))
    if isinstance(value, datetime | timedelta):
        return value.isoformat() if isinstance(value, datetime) else str(value)
    if hasattr(kind, "model_dump"):
        return _pydantic_data(value)
    if hasattr(kind, "itertuples"):
        return _pandas_table(value)
    if hasattr(kind, "to_frame") and hasattr(kind, "iloc") and _has_labels(value.index):
        return _pandas_table(value.to_frame("value" if value.name is None else value.name))
    if hasattr(kind, "iter_rows") and hasattr(kind, "schema"):
        return _table(value.columns, value.iter_rows())
    if hasattr(kind, "collect_schema"):
        raise TypeError(f"A {kind.__name__} holds no data yet. Return the result of its collect().")
    if hasattr(kind, "__array_interface__"):
        return _numpy_data(value) if hasattr(kind, "dtype") else str(value)
    if export := next((name for name in _EXPORTS if hasattr(kind, name)), None):
        return getattr(value, export)()
    return _container_or_text(value)


def _container_or_text(value: Any) -> Any:
    if isinstance(value, Mapping | SimpleNamespace):
        return dict(value if isinstance(value, Mapping) else vars(value))
    if isinstance(value, Sized) and isinstance(value, Iterable):
        return list(value)
    if not isinstance(value, Iterator):
        return str(value)
    items = list(islice(value, _LONGEST_ITERATOR + 1))
    if len(items) > _LONGEST_ITERATOR:
        raise ValueError(f"The result is an iterator of more than {_LONGEST_ITERATOR:,} items.")
    return items


def _pydantic_data(model: Any) -> Any:
    try:
        return model.model_dump(mode="json")
    except ValueError:  # it has a field that pydantic cannot write, such as an array
        return model.model_dump()


def _numpy_data(array: Any) -> Any:
    dtype = array.dtype
    # tolist() would drop the names of fields, and give dates as nanoseconds.
    if not dtype.names and dtype.kind not in "Mm" and dtype.char not in "gG":
        return array.tolist()
    if array.ndim:
        return list(array)
    if dtype.names:
        return {name: array[name] for name in dtype.names}
    return None if str(array) == "NaT" else str(array)


def _has_labels(index: Any) -> bool:
    """Whether a pandas index says more than the position of each row."""
    return any(name is not None for name in index.names) or list(index) != list(range(len(index)))


def _pandas_table(frame: Any) -> Any:
    if _has_labels(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    return _table(frame.columns, frame.itertuples(index=False, name=None))


def _table(columns: Iterable[Any], rows: Iterable[Any]) -> Any:
    """An object for each row, unless that would lose columns: with no rows, or with two of one name."""
    names, rows = list(map(_column_name, columns)), list(rows)
    if not rows or len(set(names)) < len(names):
        return {"columns": names, "rows": rows}
    return [dict(zip(names, row, strict=True)) for row in rows]


def _column_name(column: Any) -> str:
    levels = column if isinstance(column, tuple) else (column,)
    return ".".join(filter(None, map(_key, levels)))
