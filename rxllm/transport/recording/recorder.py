"""Writes one run to one file. A run is a subscription: a loop's steps and retries, or a whole batch.

A run replaces the file, and then appends only while the header is still its own. So running again never
doubles a recording, and two runs at once, even in two processes, never mix theirs.
"""

import asyncio
import os
import warnings
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic
from weakref import WeakKeyDictionary

from rxllm.protocol.errors import MisuseError
from rxllm.runtime.flow import Flow
from rxllm.runtime.threads import in_thread
from rxllm.transport.recording.files import write_atomically
from rxllm.transport.recording.format import FORMAT, FilePath, Line, encode, encode_header

_by_run: WeakKeyDictionary[object, dict[Path, "Recorder"]] = WeakKeyDictionary()


def recorder_for(path: FilePath, flow: Flow) -> "Recorder":
    recorders = _by_run.setdefault(flow.subscription, {})
    return recorders.get(Path(path)) or recorders.setdefault(Path(path), Recorder(Path(path)))


class Recorder:
    def __init__(self, path: Path) -> None:
        self.ids, self.began = count(), monotonic()
        self._path = path
        self._header = encode_header(run=os.urandom(8).hex())
        self._waiting: list[Line] = []
        self._writing: asyncio.Task[None] | None = None
        self._created = False
        self._problem: OSError | None = None

    def write(self, line: Line, flow: Flow) -> None:
        """Returns at once. Lines that come during one write go together in the next."""
        if not self._problem:
            self._waiting.append(line)
            self._writing = self._writing or flow.spawn(self._write_waiting())

    async def written(self) -> None:
        if self._writing:
            await asyncio.shield(self._writing)

    async def require_file(self) -> None:
        """A path that cannot be written is refused before any money is spent."""
        if not self._created:
            await self.written()
        if not self._created:
            raise MisuseError(f"Cannot record to {self._path}: {self._problem}")

    async def _write_waiting(self) -> None:
        try:
            while self._waiting:
                lines, self._waiting = self._waiting, []
                await in_thread(partial(self._append if self._created else self._create, lines))
        except OSError as problem:
            self._problem = problem
            if self._created:  # an answer that is paid for matters more than its recording
                warnings.warn(f"Recording to {self._path} has stopped: {problem}", RuntimeWarning, 1)
        except asyncio.CancelledError:  # the loop is closing; a further write could overtake this one
            self._problem = InterruptedError("the event loop closed.")
            raise
        finally:
            self._writing = None

    def _create(self, lines: list[Line]) -> None:
        path = self._path = self._path.expanduser().resolve()  # a tool may change the working folder
        if path.exists() and not _may_replace(path):
            raise FileExistsError("it exists and is not a recording.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, self._header + encode(lines))
        self._created = True

    def _append(self, lines: list[Line]) -> None:
        with self._path.open("r+b") as file:
            if file.read(len(self._header)) != self._header:
                raise FileExistsError("another run has replaced the file. Give each run its own path.")
            file.seek(0, os.SEEK_END)
            file.write(encode(lines))


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline(1024)
    return not first or f'"{FORMAT}"'.encode() in first
