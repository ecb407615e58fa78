"""The results of a batch: a list that shows as a short table, and goes to pandas or polars."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import Any

from rxllm.protocol.events import StepEnd
from rxllm.protocol.json import well_formed
from rxllm.render.progress import one_line

# Each column's type in pandas and in polars, so that it is the same whether or not every value is missing.
_COLUMNS = {
    "prompt": ("string", "String"),
    "text": ("string", "String"),
    "output": ("object", "Object"),
    "status": ("string", "String"),
    "reason": ("string", "String"),
    "error": ("string", "String"),
    "input_tokens": ("Int64", "Int64"),
    "output_tokens": ("Int64", "Int64"),
    "latency": ("float64", "Float64"),
    "cost": ("float64", "Float64"),
}
_HEADINGS = ("", "prompt", "text", "status", "tokens", "latency", "cost")
_ROWS_AT_EACH_END = 5


class BatchResults(list[StepEnd]):
    """What `pipelines.batch` gives: a list of `StepEnd`, one for each prompt and in their order.

    Args:
        ends: The results.
        prompts: For each, the text of its prompt's last user message.
        outputs: For each, its answer as the type that `output=` named, or `None`.
        index: The index of the pandas Series that held the prompts, if one did.

    Example:
        ```python
        from rxllm import pipelines, sources

        results = await pipelines.batch(sources.fake("Yes."), ["One?", "Two?"])
        print(results)
        assert results[0].message.text == "Yes."
        ```
    """

    def __init__(
        self,
        ends: Iterable[StepEnd] = (),
        prompts: Sequence[str | None] = (),
        outputs: Sequence[Any] = (),
        index: Any = None,
    ) -> None:
        super().__init__(ends)
        self._as_run, self._prompts, self._outputs = tuple(self), prompts, outputs
        self._index = index

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each result, with `None` for what is not known.

        The keys are `prompt`, `text`, `output`, `status`, `reason`, `error`, `input_tokens`,
        `output_tokens`, `latency` in seconds, and `cost` in dollars, as a float.

        Example:
            ```python
            from rxllm import pipelines, sources

            results = await pipelines.batch(sources.fake("[2, 3]"), ["Two primes?"], output=list[int])
            assert results.rows()[0]["output"] == [2, 3]
            ```
        """
        return list(self._rows(self))

    def to_pandas(self) -> Any:
        """The `rows` as a pandas DataFrame.

        If the prompts were a pandas Series, it has that index, so its columns line up with your own table.

        Example:
            ```python
            from rxllm import pipelines, sources

            results = await pipelines.batch(sources.fake("Yes."), ["One?", "Two?"])
            assert list(results.to_pandas().prompt) == ["One?", "Two?"]
            ```
        """
        pandas, columns = import_module("pandas"), self._columns()
        frame = pandas.DataFrame(
            {name: pandas.Series(columns[name], dtype=kind) for name, (kind, _) in _COLUMNS.items()}
        )
        if self._index is not None and None not in (positions := self._positions(self)):
            frame.index = self._index.take(positions)
        return frame

    def to_polars(self) -> Any:
        """The `rows` as a polars DataFrame.

        Example:
            ```python
            from rxllm import pipelines, sources

            results = await pipelines.batch(sources.fake("Yes."), ["One?", "Two?"])
            assert results.to_polars()["prompt"].to_list() == ["One?", "Two?"]
            ```
        """
        polars, columns = import_module("polars"), self._columns()
        schema = {name: getattr(polars, kind) for name, (_, kind) in _COLUMNS.items()}
        if all(output is None for output in columns["output"]):
            schema["output"] = polars.Null  # polars cannot write a column of objects to a file
        return polars.DataFrame(columns, schema=schema)

    def __repr__(self) -> str:
        table = [_HEADINGS, *self._shown(30)] if self else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        return "\n".join([*lines, self._summary()])

    def _repr_html_(self) -> str:
        from rxllm.render.notebook.markup import QUIET, div, page, text

        def line(tag: str, cells: Sequence[str]) -> str:
            each = (f'<{tag} dir="auto" style="text-align:start">{text(cell)}</{tag}>' for cell in cells)
            return f"<tr>{''.join(each)}</tr>"

        body = "".join(line("td", row) for row in self._shown(80))
        head = f"<thead>{line('th', _HEADINGS)}</thead>"
        table = f'<table style="margin:4px 0;table-layout:auto">{head}<tbody>{body}</tbody></table>'
        hint = ". to_pandas() or to_polars() gives them whole."
        return page(table + div(QUIET, text(self._summary() + hint)))

    def _positions(self, ends: Sequence[StepEnd]) -> list[int | None]:
        """Each result's place among the prompts, or `None` for one that was added to the list later."""
        # The list may have been sorted or edited, and equal results may belong to different prompts.
        positions = {id(end): at for at, end in enumerate(self._as_run[: len(self._prompts)])}
        return [positions.get(id(end)) for end in ends]

    def _rows(self, ends: Sequence[StepEnd]) -> Iterator[dict[str, Any]]:
        for end, at in zip(ends, self._positions(ends), strict=True):
            yield _row(end, None, None) if at is None else _row(end, self._prompts[at], self._outputs[at])

    def _columns(self) -> dict[str, list[Any]]:
        rows = self.rows()
        return {name: [row[name] for row in rows] for name in _COLUMNS}

    def _shown(self, width: int) -> list[tuple[str, ...]]:
        """The cells of the first rows and the last."""
        everything, half = range(len(self)), _ROWS_AT_EACH_END
        positions = sorted({*everything[:half], *everything[-half:]})
        rows = self._rows([self[at] for at in positions])
        shown = [(str(at), *_cells(row, width)) for at, row in zip(positions, rows, strict=True)]
        if len(self) > len(shown):
            shown.insert(half, ("…",) * len(_HEADINGS))
        return shown

    def _summary(self) -> str:
        counts = Counter(end.status for end in self)
        listed = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        return f"{len(self):,} result{'' if len(self) == 1 else 's'}" + (f": {listed}" if listed else "")


def _row(end: StepEnd, prompt: str | None, output: Any) -> dict[str, Any]:
    return {
        "prompt": prompt and well_formed(prompt),
        "text": well_formed(end.message.text),
        "output": output,
        "status": end.status,
        "reason": end.reason,
        "error": well_formed(f"{end.error.kind}: {end.error.message}") if end.error else None,
        "input_tokens": end.usage.input_tokens if end.usage else None,
        "output_tokens": end.usage.output_tokens if end.usage else None,
        "latency": end.timings.duration if end.timings else None,
        "cost": float(end.total_cost.total) if end.total_cost else None,
    }


def _cells(row: dict[str, Any], width: int) -> Iterator[str]:
    why = row["error"] or (row["reason"] if row["status"] not in ("completed", row["reason"]) else None)
    counts = [row[name] for name in ("input_tokens", "output_tokens") if row[name] is not None]
    yield one_line(row["prompt"] or "", width)
    yield one_line(row["text"], width)
    yield one_line(f"{row['status']}, {why}" if why else row["status"], width)
    yield f"{sum(counts):,}" if counts else ""
    yield "" if row["latency"] is None else f"{row['latency']:.2f} s"
    yield "" if row["cost"] is None else f"${row['cost']:.4f}"
