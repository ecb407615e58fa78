"""Classifies a provider's error by its code and message as well as its status.

The status alone misleads: a bad key is 400 on Gemini and xAI, an unknown model is 400 on Mistral, and
errors inside a stream have none. So does the message alone: a token quota says "too many tokens".
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from rxllm.protocol.errors import ErrorInfo, ErrorKind
from rxllm.protocol.json import JsonError, dumps, loads, well_formed
from rxllm.wires import error_words

_BY_STATUS: dict[int | None, ErrorKind] = {
    401: "auth",
    402: "rate-limit",
    429: "rate-limit",
    498: "overloaded",  # Groq's flex tier
    529: "overloaded",
}
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id")
_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:[\d.]+ ?(?:ms|h|m|s)[a-z]* ?)+)", re.IGNORECASE)
_QUOTED_NAME = re.compile(r"(?<=function |property )'[\w.-]+'")
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_CODE_FIELDS = ("code", "type", "status", "error_type", "error_code", "__type", "reason")


def is_error(document: Any) -> bool:
    """Whether JSON that came with HTTP 200 reports an error."""
    if isinstance(document, list) and document:
        document = document[0]
    if not isinstance(document, dict):
        return False
    if document.get("error") or "error" in (document.get("type"), document.get("object")):
        return True
    if _minimax_error(document):
        return True
    bare = any(isinstance(document.get(field), str) for field in ("message", "detail", "msg"))
    return bare and not document.keys() & {"choices", "content", "candidates", "output", "delta"}


def http_error(status: int, headers: Mapping[str, str], body: bytes) -> ErrorInfo:
    """For a response that is not 2xx. The names of `headers` are in lower case."""
    if 300 <= status < 400:
        where = headers.get("location", "").partition("?")[0]
        message = f"The server redirected to {where!r}. Redirects are not followed: check the base URL."
        return ErrorInfo("invalid-response", message, status=status, request_id=request_id(headers))
    text = body.decode("utf-8-sig", "replace").strip()
    try:
        document = well_formed(loads(text.removeprefix("data:")))
    except JsonError:
        document = text
    return classify(document or f"HTTP {status}, with no body.", status, headers)


def request_id(headers: Mapping[str, str]) -> str | None:
    return next((headers[name] for name in _REQUEST_ID_HEADERS if name in headers), None)


def classify(document: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ErrorInfo:
    """Reads an error of any shape: parsed JSON, or text. One from inside a stream has no status."""
    headers = headers or {}
    layers = _layers(document)
    message = _message(layers) or excerpt(document if isinstance(document, str) else dumps(document).decode())
    codes = [str(layer[field]) for layer in layers for field in _CODE_FIELDS if layer.get(field)]
    codes.append(headers.get("x-amzn-errortype", "").partition(":")[0])
    codes = [code for code in codes if code != "error"]
    stated = [*codes, *(str(layer.get("status_code")) for layer in layers)]
    number = status or next((int(code) for code in stated if re.fullmatch(r"[45]\d\d", code)), None)
    upstream = _upstream_error(layers)
    prose = _QUOTED_NAME.sub("", message)  # a tool may be called 'get_rate_limit'
    texts = (*codes, prose, upstream, *_quotas(layers))
    words = " ; ".join(text[:2000] for text in texts).lower().replace("_", " ")
    kind = _kind(number, words)
    server_says = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return ErrorInfo(
        kind,
        # A rate limit needs no further reason.
        message if kind == "rate-limit" else _with_upstream_reason(message, upstream),
        retryable=_is_transient(kind, number, words) if server_says is None else server_says,
        retry_after=_retry_after(headers, layers, message),
        status=status,
        request_id=request_id(headers) or _first_text(layers, "request_id"),
        code=next((code for code in codes if code and not code.isdigit()), None),
    )


def _is_transient(kind: ErrorKind, status: int | None, words: str) -> bool:
    if kind != "rate-limit":
        return kind in ("overloaded", "timeout", "provider-error") and status != 501
    waiting_cannot_help = re.search(f"{error_words.EXHAUSTED}|{error_words.NEVER_FITS}", words)
    return status not in (402, 413) and not waiting_cannot_help


def _kind(status: int | None, words: str) -> ErrorKind:
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    by_words: tuple[tuple[str, ErrorKind], ...] = (
        (error_words.BAD_GENERATION, "provider-error"),
        (error_words.EXHAUSTED, "rate-limit"),
        (error_words.RATE, "rate-limit"),
        (error_words.OVERFLOW, "context-overflow"),
        (error_words.AUTH, "auth"),
    )
    for pattern, kind in by_words:
        if re.search(pattern, words):
            return kind
    if status == 403:
        return "auth"
    if status == 404 or re.search(error_words.NOT_FOUND, words):
        return "not-found"
    if status in (408, 504, 522, 524):  # the last two are Cloudflare's
        return "timeout"
    if status and status < 500 and status not in (409, 424):
        return "invalid-request"
    if status == 503 or re.search(error_words.OVERLOADED, words):
        return "overloaded"
    if not status and re.search(error_words.INVALID, words):
        return "invalid-request"
    return "timeout" if not status and re.search(error_words.TIMEOUT, words) else "provider-error"


def _layers(document: Any) -> list[dict[str, Any]]:
    """The objects that may describe the error, innermost first."""
    if isinstance(document, list) and document:
        document = document[0]
    if not isinstance(document, dict):
        return []
    details = document.get("details")
    extra = [each for each in (details if isinstance(details, list) else [details]) if isinstance(each, dict)]
    inner = document.get("error") or document.get("detail") or _minimax_error(document)
    return [*_layers(inner), document, *extra]


def _upstream_error(layers: list[dict[str, Any]]) -> str:
    """OpenRouter says "Provider returned error", and puts what the provider said in `metadata.raw`."""
    for layer in layers:
        if isinstance(metadata := layer.get("metadata"), dict) and (raw := metadata.get("raw")):
            return raw if isinstance(raw, str) else dumps(raw).decode()
    return ""


def _with_upstream_reason(message: str, upstream: str) -> str:
    try:
        reason = _message(_layers(well_formed(loads(upstream)))) or excerpt(upstream)
    except JsonError:
        reason = excerpt(upstream)
    return message if reason in message else f"{message.removesuffix('.')}: {reason}"


def _quotas(layers: list[dict[str, Any]]) -> list[str]:
    """Gemini words a daily quota as it does a rate limit. Only the ids of the quotas differ."""
    violations = (
        each for layer in layers if isinstance(layer.get("violations"), list) for each in layer["violations"]
    )
    return [f"quota id {each.get('quotaId')}" for each in violations if isinstance(each, dict)]


def _minimax_error(document: dict[str, Any]) -> dict[str, Any] | None:
    match document.get("base_resp"):
        case {"status_code": code, "status_msg": message} if code:
            return {"message": message}
    return None


def _first_text(layers: list[dict[str, Any]], *fields: str) -> str | None:
    texts = (layer.get(field) for layer in layers for field in fields)
    return next((text for text in texts if text and isinstance(text, str)), None)


def _message(layers: list[dict[str, Any]]) -> str | None:
    message = _first_text(layers, "message", "Message", "error", "detail", "msg")
    return message and message[:4000]


def excerpt(text: str) -> str:
    short = " ".join(text[:1000].split())
    return short if len(short) <= 300 else short[:300] + "..."


def _retry_after(headers: Mapping[str, str], layers: list[dict[str, Any]], message: str) -> float | None:
    # Azure sends `retry-after-ms: 0` beside `retry-after: 1`, so zero milliseconds is passed over.
    if milliseconds := _number(headers.get("retry-after-ms")):
        return milliseconds / 1000
    header = headers.get("retry-after")
    in_body = (layer.get(field) for layer in layers for field in ("retryDelay", "retry_after"))
    for value in (header, *in_body):
        if (seconds := _number(str(value).removesuffix("s"))) is not None:
            return seconds
    if header:
        return _seconds_until(header)
    return _seconds_named(message)


def _seconds_named(message: str) -> float | None:
    """From the likes of "try again in 1m26.4s" and "retry after 20 seconds"."""
    wait = _WAIT.search(message)
    spans = re.findall(r"(\d+(?:\.\d+)?) ?(ms|milli|h|m|s)", wait[1].lower()) if wait else []
    seconds = round(sum(float(count) * _SECONDS[unit] for count, unit in spans), 9)
    return seconds if spans and isfinite(seconds) else None


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if isfinite(number) and number >= 0 else None


def _seconds_until(date: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        return max((parsedate_to_datetime(date) - datetime.now(UTC)).total_seconds(), 0)
    except (ValueError, TypeError):
        return None
