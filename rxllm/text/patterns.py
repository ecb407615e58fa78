"""The patterns that users give, made fit to search text that is still arriving.

The `regex` package has partial matches: attempts that ran into the end of the text. The first of those is
the first place where more text could change the result. The package is imported on first use.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from rxllm.protocol.errors import MisuseError

Span = tuple[int, int]
Patterns = str | re.Pattern[str] | Collection[str | re.Pattern[str]]

_PEEK = r"(?=[\s\S]|)"  # always holds, but asks for the next character
_TOKEN = re.compile(
    r"(?P<edge>\\[bBZzmM])|(?P<dollar>\$)|(?P<repeated_group>\)(?:[*+?]|\{\d*,\d*\})[?+]?)"
    r"|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]",
    re.DOTALL,
)
_LOOKS_BACK = re.compile(r"(?<!\[)\^|\\[bBAGmM]|\(\?<[=!]")


class Pattern:
    def __init__(self, source: str, flags: int = 0) -> None:
        import regex

        # No error quotes the pattern, which may be a secret.
        hint = "If it is literal text, pass re.escape(text)."
        try:
            self.whole = regex.compile(source, flags)
        except regex.error as error:
            raise MisuseError(f"A pattern is not a valid regular expression: {error}. {hint}") from None
        if self.whole.match(""):
            raise MisuseError(f"A pattern matches the empty string, and so it matches everywhere. {hint}")
        flags = self.whole.flags
        peeking = _TOKEN.sub(_with_peek, source) + ("\n" if flags & regex.VERBOSE else "")
        # `regex` prefers a full match to an earlier partial one, so this steps over the full ones.
        self._undecided = regex.compile(f"(?>{peeking})(*SKIP)(*FAIL)", flags)
        # The ASCII characters that no match can start with. Text made of these needs no search.
        self.inert = frozenset(
            character
            for character in map(chr, () if _LOOKS_BACK.search(source) else range(128))
            if not self.whole.match(character) and not self._undecided.match(character, partial=True)
        )

    def decided_until(self, text: str, start: int) -> int:
        """The first place from `start` at which more text could make, unmake or change a match."""
        # A search tries every later start before it reports a partial match, which is slow in long text.
        if len(text) - start > 64 and self._undecided.match(text, start, partial=True):
            return start
        undecided = self._undecided.search(text, start, partial=True)
        return undecided.start() if undecided else len(text)

    def spans(self, text: str, start: int = 0) -> Iterator[Span]:
        return (match.span() for match in self.whole.finditer(text, start) if match.end() > match.start())


def _with_peek(token: re.Match[str]) -> str:
    """Adds a look-ahead to a token that would take the end of the text so far for the real end."""
    match token.lastgroup:
        case "edge":
            return _PEEK + token[0]
        case "dollar":  # it also holds before a last line end
            return r"(?=\n?[\s\S]|)$"
        case "repeated_group":
            return token[0] + _PEEK
    return token[0]


def as_literal(text: str) -> list[Pattern]:
    return [Pattern(re.escape(text))]


def as_literal_and_regex(text: str) -> list[Pattern]:
    return as_literal(text) + ([Pattern(text)] if re.search(r"[\\.^$*+?{\[|()]", text) else [])


def compile_patterns(given: Iterable[object], read_string: Callable[[str], list[Pattern]]) -> list[Pattern]:
    import regex

    patterns: list[Pattern] = []
    for each in given:
        if isinstance(each, str) and each:
            patterns += read_string(each)
        elif isinstance(each, Collection) and not isinstance(each, str | bytes | Mapping):
            patterns += compile_patterns(each, read_string)
        elif isinstance(each, re.Pattern) and isinstance(each.pattern, str):
            # The two packages give some flags different numbers.
            flags = sum(regex.RegexFlag[flag.name or ""] for flag in re.RegexFlag(each.flags))
            patterns.append(Pattern(each.pattern, flags))
        elif isinstance(each, regex.Pattern) and isinstance(each.pattern, str):
            patterns.append(Pattern(each.pattern, each.flags))
        else:
            found = "an empty string" if each == "" else type(each).__name__
            raise MisuseError(f"A pattern is a string or a compiled regular expression of text, not {found}.")
    if not patterns:
        raise MisuseError("Give at least one pattern.")
    return patterns


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap made one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result
