"""Notices a model that repeats the same tool calls."""

from collections import deque

import msgspec

from rxllm.protocol.parts import ToolCall

_ROUNDS = 3
_LONGEST_CYCLE = 4


class RepeatDetector:
    def __init__(self) -> None:
        self._recent: deque[tuple[str, bytes | str]] = deque(maxlen=_ROUNDS * _LONGEST_CYCLE)

    def check(self, call: ToolCall) -> str | None:
        """Notes the call. If it ends the third round of the same calls, says so."""
        arguments = (
            call.arguments_text
            if call.arguments is None
            else msgspec.json.encode(call.arguments, order="sorted")
        )
        self._recent.append((call.name, arguments))
        recent = list(self._recent)
        for length in range(1, len(recent) // _ROUNDS + 1):
            cycle = recent[-length:]
            if recent[-length * _ROUNDS :] == cycle * _ROUNDS:
                names = ", then ".join(name for name, _ in cycle)
                return f"The model called {names} with the same arguments {_ROUNDS} times in a row."
        return None
