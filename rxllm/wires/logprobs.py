"""Reads log probabilities in the shapes that the APIs give them.

They only describe the answer, so a shape that cannot be read gives none, and never fails the step.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from itertools import zip_longest
from typing import Any, ParamSpec

from rxllm.protocol.json import well_formed
from rxllm.protocol.part_facts import Logprob

Arguments = ParamSpec("Arguments")
Logprobs = tuple[Logprob, ...]

# OpenAI's value for a very unlikely token. JSON has no -Infinity, so other servers write null or a string.
_UNLIKELY = -9999.0


def _reader(read: Callable[Arguments, Iterable[Logprob]]) -> Callable[Arguments, Logprobs]:
    @wraps(read)
    def tolerant(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Logprobs:
        try:
            return tuple(read(*args, **kwargs))
        except (TypeError, LookupError, AttributeError, ValueError, ArithmeticError):
            return ()

    return tolerant


def _logprob(token: str | None, value: Any, top: Logprobs = (), octets: Any = None) -> Logprob:
    if token is None or not token.isascii():
        token = well_formed(token or "")
    number = _UNLIKELY if value is None else float(value)
    spelled = bytes(octets) if octets and type(octets) is list else None
    return Logprob(
        token,
        min(number, -_UNLIKELY) if number > _UNLIKELY else _UNLIKELY,
        top,
        None if spelled == token.encode() else spelled,
    )


def _listed(entry: dict[str, Any], top: Logprobs = ()) -> Logprob:
    return _logprob(entry.get("token"), entry.get("logprob"), top, entry.get("bytes"))


@_reader
def read_list(entries: Any) -> Iterable[Logprob]:
    """OpenAI's list of tokens, which Ollama and most other servers copy."""
    return (_listed(entry, tuple(map(_listed, entry.get("top_logprobs") or ()))) for entry in entries)


@_reader
def read_choice(logprobs: Any, top: Any, text: Any) -> Iterable[Logprob]:
    """The `logprobs` and `top_logprobs` of a Chat Completions choice, whose content is `text`."""
    if type(logprobs) in (int, float):  # Together streams one token in each chunk
        return [_logprob(text, logprobs, _by_token(top))] if text else []
    if logprobs.get("content"):
        return read_list(logprobs["content"])
    # The columns of the older Completions API, in which Together gives a whole answer.
    tokens, tops = logprobs["tokens"], logprobs.get("top_logprobs")
    tops = tops if isinstance(tops, list) else [None] * len(tokens)
    rows = zip(tokens, logprobs["token_logprobs"], tops, strict=True)
    return (_logprob(token, value, _by_token(top)) for token, value, top in rows)


def _by_token(top: dict[str, float] | None) -> Logprobs:
    return tuple(_logprob(token, value) for token, value in (top or {}).items())


@_reader
def read_gemini(result: Any) -> Iterable[Logprob]:
    """A candidate's `logprobsResult`."""
    for chosen, top in zip_longest(result["chosenCandidates"], result.get("topCandidates") or ()):
        yield _candidate(chosen, tuple(map(_candidate, (top or {}).get("candidates") or ())))


def _candidate(candidate: dict[str, Any], top: Logprobs = ()) -> Logprob:
    # Google leaves out a field whose value is zero.
    return _logprob(candidate.get("token"), candidate.get("logProbability", 0), top)


@_reader
def read_cohere(items: Any) -> Iterable[Logprob]:
    """Cohere spells only whole chunks, so the tokens of one count as one, with their joint probability."""
    items = items if isinstance(items, list) else [items]
    return (_logprob(item.get("text"), sum(item["logprobs"])) for item in items if item.get("logprobs"))
