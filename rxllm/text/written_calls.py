"""Separates the tool calls that a model wrote as text from the rest of that text, while it arrives.

Whatever is not a call of a declared tool stays as it was written. So does all that is quoted: in a code
fence, in inline code, or between think tags.
"""

import re
from collections.abc import Callable, Mapping

from rxllm.protocol.json import dumps
from rxllm.protocol.parts import TextKind, ToolCall
from rxllm.text.argument_types import Schema, typed
from rxllm.text.call_formats import CLOSER, SPACE, CallParser, Written
from rxllm.text.cursor import Cursor, Reading

_PLAIN = re.compile(r"[^<\[{`~]+")
_FENCE_RUNS = {"`": re.compile("`+"), "~": re.compile("~+")}
_AFTER_A_CALL = re.compile(r"[\s;]+")
_HARMONY_HEADER = (
    r"(?:<\|start\|>|<\|channel\|>|to=functions\.)"
    r"(?:[^<\n]|<\|channel\|>|<\|constrain\|>){0,200}<\|message\|>"
)
_HARMONY_END = r"<\|(?:end|return|call)\|>"
_RECIPIENT = re.compile(r"to=(?:functions\.)?([\w.:-]+)")


class CallReader:
    """Gives text to `say`, and each call, with no id yet, to `call`.

    Args:
        schemas: The schema of each declared tool's arguments, by the tool's name.
        allows_bare: Whether JSON or Python with no markup may be a call, at the start of a line.
    """

    def __init__(
        self,
        schemas: Mapping[str, Schema],
        allows_bare: bool,
        say: Callable[[TextKind, str], None],
        call: Callable[[ToolCall], None],
    ) -> None:
        self._schemas, self._allows_bare, self._on_text, self._on_call = schemas, allows_bare, say, call
        self._cursor = Cursor()
        self._parser = CallParser(self._cursor, schemas)
        self._kind: TextKind = "text"
        self._quote = ""  # the backticks, tildes or think tag that opened what is being quoted
        self._quote_began_on_this_line = False
        self._at_line_start = True
        self._has_called = self._is_harmony = False
        self._reading = self._read()

    def feed(self, text: str) -> None:
        self._cursor.add(text)
        next(self._reading, None)

    def flush(self) -> None:
        self._cursor.has_ended = True
        next(self._reading, None)

    def _read(self) -> Reading[None]:
        cursor = self._cursor
        # A harmony prompt ends inside a header, so the answer may begin with the rest of it.
        self._emit_text((yield from cursor.take_run(SPACE)))
        yield from self._harmony()
        while character := (yield from cursor.next_character()):
            cursor.taken.clear()
            if plain := cursor.take_arrived(_PLAIN):
                self._emit_text(plain)
            elif self._kind == "reasoning":
                if not (yield from self._harmony()):
                    self._emit_text(cursor.take(1))
            elif self._quote == "<think>":
                closing = yield from cursor.accept("</think>")
                self._emit_text(closing[0] if closing else cursor.take(1))
                if closing:
                    self._quote, self._at_line_start = "", True
            elif character in _FENCE_RUNS:
                yield from self._fence(character)
            elif self._quote:
                self._emit_text(cursor.take(1))
            elif character != "<" or not (yield from self._tag()):
                calls = yield from self._parser.block(self._allows_bare and self._at_line_start)
                yield from self._emit_taken(calls)

    def _tag(self) -> Reading[bool]:
        """Reads a tag that is not a call's, if one is here."""
        if (yield from self._cursor.accept("<think>")):
            self._quote = "<think>"
            self._emit_text(self._quote)
            return True
        return bool(
            (self._has_called and (yield from self._cursor.accept(CLOSER))) or (yield from self._harmony())
        )

    def _harmony(self) -> Reading[bool]:
        cursor = self._cursor
        cursor.taken.clear()
        cursor.ran_out = False
        if self._is_harmony and (yield from cursor.accept(_HARMONY_END)):
            self._kind = "text"
        elif header := (yield from cursor.accept(_HARMONY_HEADER)):
            self._is_harmony = self._at_line_start = True
            recipient = _RECIPIENT.search(header[0])
            self._kind = "reasoning" if "<|channel|>analysis" in header[0] and not recipient else "text"
            if recipient:
                yield from self._emit_taken([(yield from self._parser.json_arguments(recipient[1]))])
        elif self._is_harmony and cursor.ran_out and (yield from cursor.peek(r"<\|")):
            cursor.take()  # a header that was cut off
        else:
            return False
        return True

    def _fence(self, character: str) -> Reading[None]:
        cursor, quote, at_line_start = self._cursor, self._quote, self._at_line_start
        run = yield from cursor.take_run(_FENCE_RUNS[character])
        if not quote:
            if character == "`" or (len(run) >= 3 and at_line_start):
                self._quote, self._quote_began_on_this_line = run, True
        elif len(quote) < 3:
            self._quote = "" if run == quote else quote
        elif run.startswith(quote):
            ends_line = (yield from cursor.next_character()) in ("", "\n", "\r")
            if at_line_start or ends_line or self._quote_began_on_this_line:
                self._quote = ""
        self._emit_text(run)

    def _emit_taken(self, calls: list[Written]) -> Reading[None]:
        """Gives out what the cursor has taken: as these calls, or else as text."""
        if not any(map(self._is_declared, calls)):
            self._emit_text("".join(self._cursor.taken) or self._cursor.take(1))
            return
        for call in calls:
            if not self._is_declared(call):
                self._emit_text(call.markup)
            elif call.arguments is None:
                self._on_call(ToolCall("", call.name or "", None, call.arguments_text, call.error))
            else:
                schema = self._schemas[call.name or ""]
                arguments = typed(call.arguments, schema, schema)
                self._on_call(ToolCall("", call.name or "", arguments, dumps(arguments).decode()))
        self._has_called = self._at_line_start = True
        self._emit_text((yield from self._cursor.take_run(_AFTER_A_CALL)).replace(";", ""))

    def _is_declared(self, call: Written) -> bool:
        """Whether it calls a declared tool. One that was cut off before its name may have."""
        return call.name == "" or call.name in self._schemas

    def _emit_text(self, text: str) -> None:
        _, line_end, last_line = text.rpartition("\n")
        if line_end:
            self._at_line_start, self._quote_began_on_this_line = True, False
            if len(self._quote) < 3:  # a stray backtick must not hide the calls on later lines
                self._quote = ""
        self._at_line_start = self._at_line_start and not last_line.strip()
        if text:
            self._on_text(self._kind, text)
