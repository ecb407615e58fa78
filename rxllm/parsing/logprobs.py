"""Works out which tokens belong to a stretch of text.

Servers also report tokens that are not in the answer, such as reasoning, a template's markup and the end
of the turn. Tokens are compared with text as UTF-8, because a token may be part of a character.
"""

from collections.abc import Sequence
from itertools import accumulate, takewhile

from rxllm.protocol.part_facts import Logprob


def tokens_of(text: str, tokens: Sequence[Logprob], earlier: Sequence[Logprob] = ()) -> tuple[Logprob, ...]:
    """Picks the tokens of a delta from those that came with it, and `earlier` ones that came with no text."""
    if not earlier and len(tokens) == 1:
        return tuple(tokens)
    candidates = [*earlier, *tokens]
    if found := find_tokens(text, candidates):
        return found
    # Ollama spells each part of a character as U+FFFD, so there is nothing to compare.
    unfinished = list(takewhile(lambda each: each.token.endswith("\ufffd"), reversed(earlier)))
    return (*reversed(unfinished), *tokens)


def find_tokens(text: str, tokens: Sequence[Logprob]) -> tuple[Logprob, ...]:
    """The last run of tokens that holds `text`, or none. The first and the last may reach beyond it."""
    spellings, wanted = list(map(_spelling, tokens)), _utf8(text)
    start = b"".join(spellings).rfind(wanted) if wanted else -1
    if start < 0:
        return ()
    ends = accumulate(map(len, spellings))
    return tuple(
        token
        for token, spelling, end in zip(tokens, spellings, ends, strict=True)
        # vLLM spells the first part of a character as "", so such a token counts at the very start too.
        if (end > start or (end == start and not spelling)) and end - len(spelling) < start + len(wanted)
    )


def tokens_outside(text: str, tokens: Sequence[Logprob], start: int, end: int) -> tuple[Logprob, ...]:
    """The tokens that stay whole when `text[start:end]` is cut out. None do if their places are unknown."""
    spellings = list(map(_spelling, tokens))
    if b"".join(spellings) != _utf8(text):
        return ()
    before, after = len(_utf8(text[:start])), len(_utf8(text[:end]))
    ends = accumulate(map(len, spellings))
    return tuple(
        token
        for token, spelling, to in zip(tokens, spellings, ends, strict=True)
        if to <= before or to - len(spelling) >= after
    )


def _spelling(token: Logprob) -> bytes:
    return token.bytes or _utf8(token.token)


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
