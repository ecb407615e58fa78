"""Where in a spec a mistake is."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rxllm.protocol.errors import MisuseError, RxllmError

Keys = tuple[str | int, ...]

# What comes along when a spec is pasted from a word processor or a web page.
_LOOKALIKES = {
    "[\u2018\u2019\u201c\u201d\u201e]": "Replace the curly quotes with straight ones.",
    "[\xa0\u2007\u202f\u3000\u200b]": "Replace the non-breaking or invisible spaces with ordinary ones.",
    "[\u2013\u2014\u2212]": "Replace the long dash with a hyphen.",
    "(?m)^```": "Remove the Markdown fence.",
}


class SpecError(MisuseError):
    """A mistake in a spec, and where it is.

    Attributes:
        why: What is wrong, and what to write instead.
        file: The spec's file, if it came from one.
        line: The line, counted from 1, if it is known.
        path: The place in the spec's data, such as `operators[0].max_retries`.

    Example:
        ```python
        from rxllm import SpecError
        from rxllm.pipelines import Pipeline

        try:
            Pipeline.from_yaml("operators: [{retry: many}]")
        except SpecError as error:
            assert (error.line, error.path) == (1, "operators[0].max_retries")
        ```
    """

    def __init__(self, why: str, file: str | None = None, line: int | None = None, path: str = "") -> None:
        super().__init__(why, file, line, path)
        self.why, self.file, self.line, self.path = why, file, line, path

    def __str__(self) -> str:
        where = ", ".join(filter(None, [self.file, f"line {self.line}" if self.line else None, self.path]))
        return f"{where}: {self.why}" if where else self.why


@dataclass(frozen=True)
class SpecLocation:
    """A place in a spec that is being read or written. `location / key` is one level further in."""

    file: str | None = None
    folder: Path = field(default_factory=Path.cwd)  # where the spec's own paths start
    tries_calls: bool = True  # off for a spec that is only being written: its files may be elsewhere
    variables: Mapping[str, Any] | None = None  # a notebook's, if the spec is one of its cells
    lines: Mapping[Keys, int] = field(default_factory=dict)
    keys: Keys = ()
    path: str = ""

    def __truediv__(self, key: str | int) -> "SpecLocation":
        step = f"[{key}]" if isinstance(key, int) else f".{key}"
        return replace(self, keys=(*self.keys, key), path=(self.path + step).removeprefix("."))

    def inside(self, name: str) -> "SpecLocation":
        """Under an entry's name, which a path such as `operators[2].max_retries` leaves out."""
        return replace(self, keys=(*self.keys, name))

    def unwritten(self, name: str) -> "SpecLocation":
        """At an option whose name the short form leaves out."""
        return replace(self / name, keys=self.keys)

    def error(self, why: object, text: object = "") -> SpecError:
        """An error at this place. If `text`, as written here, has curly quotes or the like, it says so."""
        hints = [hint for marks, hint in _LOOKALIKES.items() if re.search(marks, str(text))]
        outwards = (self.keys[:length] for length in range(len(self.keys), -1, -1))
        line = next((self.lines[keys] for keys in outwards if keys in self.lines), None)
        return SpecError(" ".join([str(why), *hints]), self.file, line, self.path)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns an error that a function raises about its arguments into a `SpecError` at this place."""
        try:
            yield
        except SpecError:
            raise
        except (RxllmError, ValueError, TypeError, ArithmeticError, OSError, re.error) as error:
            raise self.error(error) from error
