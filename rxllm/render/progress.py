"""How far a batch has come, and a bar that shows it in a terminal or a notebook."""

import sys
from collections.abc import Callable
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.events import StepEnd
from rxllm.protocol.usage import Cost
from rxllm.render.notebook.kernel import notebook_shell

_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 5
_WIDTH = 20


class Progress(Struct, frozen=True, kw_only=True):
    """`done` counts every result, among them the `cached`, the `failed` and the `cancelled`."""

    total: int | None = None  # unknown for an iterator
    done: int = 0
    cached: int = 0
    failed: int = 0
    cancelled: int = 0
    cost: Cost | None = None  # of the results whose price is known
    seconds: float = 0

    def after(self, end: StepEnd, seconds: float) -> "Progress":
        cost = end.total_cost
        return replace(
            self,
            done=self.done + 1,
            cached=self.cached + (end.status in ("completed", "incomplete") and not end.sent),
            failed=self.failed + (end.status == "failed"),
            cancelled=self.cancelled + (end.status == "cancelled"),
            cost=self.cost + cost if self.cost and cost else self.cost or cost,
            seconds=seconds,
        )

    def __str__(self) -> str:
        facts = [f"{self.done:,} done" if self.total is None else f"{self.done:,} of {self.total:,}"]
        counts = {"cached": self.cached, "failed": self.failed, "cancelled": self.cancelled}
        facts += [f"{count:,} {name}" for name, count in counts.items() if count]
        if self.cost and self.cost.total:
            facts.append(f"{'about ' * self.cost.estimated}${self.cost.total:.4f}")
        return ", ".join([*facts, f"{self.seconds:,.0f} s"])


class ProgressBar:
    """Where nobody watches, as in a log, it writes a line now and then, and only if it is `wanted`."""

    def __init__(self, wanted: bool) -> None:
        self._drawn_at, self._every, self._ending = -inf, _REDRAW_SECONDS, ""
        self._draw: Callable[[Progress], None] | None = None
        if (shell := notebook_shell()) is not None:
            from rxllm.render.notebook.cell import CellOutput

            cell = CellOutput(shell, "")
            self._draw = lambda progress: cell.redraw(_html(progress), str(progress))
        elif sys.stderr and sys.stderr.isatty():
            self._draw, self._ending = lambda progress: _write(_terminal_line(progress)), "\n"
        elif wanted:
            self._draw, self._every = lambda progress: _write(f"{progress}\n"), _LOG_SECONDS

    def update(self, progress: Progress) -> None:
        if self._draw and progress.seconds - self._drawn_at >= self._every:
            self._drawn_at = progress.seconds
            self._draw(progress)

    def close(self, progress: Progress) -> None:
        if self._draw:
            self._draw(progress)
            _write(self._ending)


def _html(progress: Progress) -> str:
    bar = f'<progress value="{progress.done}" max="{progress.total}"></progress> ' if progress.total else ""
    return f"<div>{bar}{progress}</div>"


def _terminal_line(progress: Progress) -> str:
    from shutil import get_terminal_size

    bar = f"[{'#' * (_WIDTH * progress.done // progress.total):<{_WIDTH}}] " if progress.total else ""
    columns = get_terminal_size().columns - 1  # a line that wraps cannot be drawn over
    return "\r" + f"{bar}{progress}"[:columns].ljust(columns)


def _write(text: str) -> None:
    if text:
        print(text, end="", file=sys.stderr, flush=True)
