"""What `display` does where there is no notebook."""

import sys
from functools import partial
from io import StringIO

from reactivex import Subject

from rxllm.parsing.machine import ignore
from rxllm.protocol.events import Event, StepEnd
from rxllm.render.terminal import Printing, printable
from rxllm.runtime.stream import operator


class PrintedView:
    """One stream prints as it arrives. Labelled ones would garble each other, so they print at the end."""

    def __init__(self) -> None:
        self._printers: dict[str | None, Subject[Event]] = {}
        self._held: dict[str, StringIO] = {}

    def show(self, label: str | None, event: Event) -> None:
        if label not in self._printers:
            file = None if label is None else self._held.setdefault(label, StringIO())
            self._printers[label] = Subject()
            self._printers[label].pipe(
                operator(partial(Printing, file or sys.stdout, file or sys.stderr))
            ).subscribe(on_error=ignore)
        self._printers[label].on_next(event)
        if label is not None and type(event) is StepEnd and event.error and not event.retrying:
            print(printable(f"[{event.error.kind}: {event.error.message}]"), file=self._held[label])

    def close(self, value: object, interrupted: bool) -> None:
        for label, file in self._held.items():
            print(f"== {printable(label)} ==\n{file.getvalue()}")
