"""The argument text of one tool call as it arrives, and what it comes to in the end."""

import re
from itertools import pairwise

from rxllm.protocol.arguments import read_call
from rxllm.protocol.json import split_objects
from rxllm.protocol.parts import ToolCall

_MARK = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


class CallArguments:
    """Collects `pieces`, and says how far the JSON in them has got."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        # The scan runs only when asked, which is only when a fragment's labels leave doubt.
        self._scanned = self._depth = 0
        self._in_string = self._escaped = self._has_content = self._begun = False
        self._cumulative = True

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def blank(self) -> bool:
        self._scan()
        return not self._begun

    @property
    def placeholder(self) -> bool:
        """Whether it is empty, `null` or `{}`, so that real arguments may yet follow."""
        self._scan()
        return not self._has_content and not self._depth

    @property
    def whole(self) -> bool:
        """Whether every bracket that was opened is closed."""
        self._scan()
        if self._cumulative and len(self.pieces) > 1:
            return is_whole(self.pieces[-1])
        return self._begun and not self._depth and not self._in_string

    @property
    def may_be_whole(self) -> bool:
        """A quick test, to spare a parse that is bound to fail."""
        last = next((piece for piece in reversed(self.pieces) if not piece.isspace()), "")
        return last.rstrip().endswith("}")

    def _scan(self) -> None:
        for at in range(self._scanned, len(self.pieces)):
            piece = self.pieces[at]
            self._cumulative = self._cumulative and (not at or piece.startswith(self.pieces[at - 1]))
            self._begun = self._begun or not piece.isspace()
            start, self._escaped = self._escaped, False
            for mark in _MARK.findall(piece, start):
                if mark == '"':
                    self._in_string, self._has_content = not self._in_string, True
                elif mark[0] == "\\":
                    self._escaped = len(mark) == 1
                elif not self._in_string:
                    self._depth += 1 if mark in "{[" else -1
        self._scanned = len(self.pieces)

    def settle(self, id: str, name: str, max_depth: int) -> ToolCall:
        """The finished call. If the joined pieces are no JSON object, it undoes known faults of servers."""
        call = read_call(id, name, self.text, max_depth)
        if call.arguments is not None:
            return call
        pieces = [piece for piece in self.pieces if piece.strip() not in ("{}", "null")]
        if _last_repeats_the_rest(pieces):
            versions = [pieces[-1]]
        else:
            versions = split_objects(call.arguments_text.removeprefix("null"))
        calls = [read_call(id, name, version, max_depth) for version in versions]
        real = [each for each in calls if each.arguments != {}] or calls
        all_agree = all(each.arguments is not None and each.arguments == real[0].arguments for each in real)
        return real[0] if real and all_agree else call


def _last_repeats_the_rest(pieces: list[str]) -> bool:
    """Some servers send all the text so far in every piece, and some send it all once more at the end."""
    if len(pieces) < 2:
        return False
    is_cumulative = all(later.startswith(earlier) for earlier, later in pairwise(pieces))
    return is_cumulative or pieces[-1].startswith("".join(pieces[:-1]))


def is_whole(text: str) -> bool:
    """Whether the text is not blank, and closes every bracket and string that it opens."""
    arguments = CallArguments()
    arguments.pieces.append(text)
    return arguments.whole
