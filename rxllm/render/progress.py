"""How far a batch has come, and the bar that shows it in a terminal, a notebook or a log."""

import asyncio
import sys
from importlib import import_module
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.events import StepEnd
from rxllm.protocol.usage import Cost
from rxllm.render.terminal import printable
from rxllm.runtime.notebook import notebook_shell

_LOG_SECONDS = 5
_LONGEST_MESSAGE = 300
_MOST_PROBLEMS = 20  # a provider chooses its own reasons, so there may be any number of them


class Problem(NamedTuple):
    """The prompts that went wrong in one way. `cause` is the error's kind, or else the reason."""

    status: str
    cause: str
    prompts: int
    first_message: str

    def __str__(self) -> str:
        return f"{self.prompts:,} {self.status}" + (f" ({self.cause})" if self.cause != self.status else "")


class Progress(Struct, frozen=True, kw_only=True):
    """How far a batch has come. As text it is one line.

    Args:
        total: The number of prompts, or `None` for an iterator.
        done: The results so far, including those that the next three count.
        cached: Those that came from `cache=`.
        failed: Those that failed.
        cancelled: Those that were stopped, or refused by a budget.
        problems: Why results are not `completed`. Each has `status`, `cause`, the number of `prompts`,
            and the `first_message`.
        cost: Of the results whose price is known.
        seconds: Since the batch began.

    Example:
        ```python
        from rxllm import Progress, pipelines, sources

        seen: list[Progress] = []
        await pipelines.batch(sources.fake("Yes."), ["One?", "Two?"], progress=seen.append)
        assert [progress.done for progress in seen] == [1, 2]
        ```
    """

    total: int | None = None
    done: int = 0
    cached: int = 0
    failed: int = 0
    cancelled: int = 0
    problems: tuple[Problem, ...] = ()
    cost: Cost | None = None
    seconds: float = 0

    def after(self, end: StepEnd, seconds: float) -> "Progress":
        """Returns the progress with one more result.

        Args:
            end: The result.
            seconds: When it came, counted from the start of the batch.
        """
        cost = end.total_cost
        return replace(
            self,
            done=self.done + 1,
            cached=self.cached + (end.status in ("completed", "incomplete") and not end.sent),
            failed=self.failed + (end.status == "failed"),
            cancelled=self.cancelled + (end.status == "cancelled"),
            problems=self.problems if end.status == "completed" else _counting(self.problems, end),
            cost=self.cost + cost if self.cost and cost else self.cost or cost,
            seconds=seconds,
        )

    def __str__(self) -> str:
        facts = [f"{self.done:,} done" if self.total is None else f"{self.done:,} of {self.total:,}"]
        if self.cached:
            facts.append(f"{self.cached:,} cached")
        facts += map(str, self.problems)
        if self.cost and self.cost.total:
            facts.append(f"{'about ' if self.cost.estimated else ''}${self.cost.total:.4f}")
        return ", ".join([*facts, f"{self.seconds:,.0f} s"])


def one_line(text: str, limit: int) -> str:
    """The start of a text, on one line and safe to print."""
    line = printable(" ".join(text[: limit * 10].split()))
    return line if len(line) <= limit and len(text) <= limit * 10 else line[: limit - 1] + "…"


def _counting(problems: tuple[Problem, ...], end: StepEnd) -> tuple[Problem, ...]:
    cause = end.error.kind if end.error else one_line(end.reason or end.status, 40)
    if len(problems) >= _MOST_PROBLEMS and all(known.cause != cause for known in problems):
        cause = "other"
    for at, known in enumerate(problems):
        if (known.status, known.cause) == (end.status, cause):
            return (*problems[:at], known._replace(prompts=known.prompts + 1), *problems[at + 1 :])
    message = one_line(end.error.message, _LONGEST_MESSAGE) if end.error else ""
    return (*problems, Problem(end.status, cause, 1, message))


class Bar:
    """A bar for a log, which gets a line now and then. The others change how it is drawn."""

    def __init__(self) -> None:
        self._drawn_at = -inf
        self._problems_told = 0

    def update(self, progress: Progress) -> None:
        """Shows the latest progress. Call it on a timer."""
        self._tell_new_problems(progress)
        if progress.seconds - self._drawn_at >= _LOG_SECONDS:
            self._drawn_at = progress.seconds
            self._write(_described(progress))

    def close(self, progress: Progress) -> None:
        """Shows the final progress."""
        self._tell_new_problems(progress)
        self._write(str(progress))

    def _tell_new_problems(self, progress: Progress) -> None:
        for problem in progress.problems[self._problems_told :]:
            if problem.first_message:
                self._write(f"{problem.cause}: {problem.first_message}")
        self._problems_told = len(progress.problems)

    def _write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)


class _TerminalBar(Bar):
    def __init__(self, progress: Progress) -> None:
        from tqdm import tqdm

        super().__init__()
        layout = "{percentage:3.0f}%|{bar:20}| {desc}" if progress.total else "{desc}"
        self._tqdm = tqdm(desc=str(progress), total=progress.total, bar_format=layout, dynamic_ncols=True)

    def update(self, progress: Progress) -> None:
        self._tell_new_problems(progress)
        self._tqdm.n = progress.done
        self._tqdm.set_description_str(_described(progress))

    def close(self, progress: Progress) -> None:
        self.update(progress)
        self._tqdm.set_description_str(str(progress), refresh=False)
        self._tqdm.close()

    def _write(self, line: str) -> None:
        self._tqdm.write(line, file=sys.stderr)


class _NotebookBar(Bar):
    """The browser's own progress element. tqdm's needs ipywidgets, and is lost from a saved notebook."""

    def __init__(self, shell: Any, progress: Progress) -> None:
        from rxllm.render.notebook.cell import CellOutput

        self._html = _html(progress, str(progress))
        self._output = CellOutput(shell, self._html)

    def update(self, progress: Progress) -> None:
        html = _html(progress, _described(progress))
        if html != self._html:
            self._html = html
            self._output.redraw(html, str(progress))

    def close(self, progress: Progress) -> None:
        self._output.redraw(_html(progress, str(progress)), str(progress))


async def open_bar(progress: Progress, even_in_a_log: bool) -> Bar | None:
    """The bar that suits where the program runs, if any."""
    shell, in_terminal = notebook_shell(), bool(sys.stderr and sys.stderr.isatty())
    if not (shell or in_terminal or even_in_a_log):
        return None
    await asyncio.to_thread(lambda: import_module("tqdm").tqdm.get_lock())  # both are slow the first time
    if shell:
        return _NotebookBar(shell, progress)
    return _TerminalBar(progress) if in_terminal else Bar()


def _described(progress: Progress) -> str:
    from tqdm import tqdm

    if not 0 < progress.done < (progress.total or 0):
        return str(progress)
    left = tqdm.format_meter(progress.done, progress.total or 0, progress.seconds, bar_format="{remaining}")
    return f"{progress}, {left} left"


def _html(progress: Progress, line: str) -> str:
    from rxllm.render.notebook.markup import RED, notice, page, text

    bar = f'<progress value="{progress.done}" max="{progress.total}"></progress> ' if progress.total else ""
    notices = [notice(RED, str(each), each.first_message) for each in progress.problems if each.first_message]
    return page(f"<div>{bar}{text(line)}</div>{''.join(notices)}")
