"""The app behind `gateway`: who may ask, and what each path does."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hmac import compare_digest
from ipaddress import ip_address
from typing import Any

from msgspec.structs import replace
from reactivex import Observable
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError, unknown_name
from rxllm.protocol.events import Event
from rxllm.protocol.tokens import estimate_tokens
from rxllm.runtime.log import logger
from rxllm.web.outgoing import FORMATS
from rxllm.web.privacy import Private, neutral
from rxllm.web.response import EventStreamResponse, error_response
from rxllm.web.turn import RequestFormat, Turn, read_request

_COUNTING = "/v1/messages/count_tokens"
_PATHS: dict[str, RequestFormat] = {
    "/v1/chat/completions": "openai",
    "/v1/responses": "openai-responses",
    "/v1/messages": "anthropic",
    _COUNTING: "anthropic",
}
_HEARTBEAT = 15


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine. No name is looked up."""
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@dataclass(frozen=True, repr=False)
class Gateway:
    """See `gateway`."""

    models: Mapping[str, Callable[[Turn], Observable[Event]]]
    key: str | None
    reveal: frozenset[Private]
    max_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        format = _PATHS.get(path) or ("anthropic" if "anthropic-version" in request.headers else "openai")
        with suppress(ClientDisconnect):
            try:
                self._check_caller(request)
                response = await self._response(request, path, format)
            except StreamError as refusal:
                response = error_response(FORMATS[format], refusal.error)
            await response(scope, receive, send)

    def _check_caller(self, request: Request) -> None:
        headers = request.headers
        # Any page can make its visitor's browser post to localhost. The browser then adds these headers.
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise _refusal(403, "This server does not answer web pages.")
        if self.key is not None:
            offered = (headers.get("authorization", "").partition(" ")[2], headers.get("x-api-key", ""))
            if not any(compare_digest(each.encode("latin-1"), self.key.encode()) for each in offered):
                raise StreamError(ErrorInfo("auth", "The API key is missing or wrong.", status=401))
            return
        # Checking Host stops DNS rebinding, in which a site points its own name at this machine.
        name, _, port = headers.get("host", "").rpartition(":")
        host = name if port.isdigit() else headers.get("host", "")
        if not is_loopback(host) or (request.client and not is_loopback(request.client.host)):
            raise _refusal(403, "This server has no key, so it answers only requests to and from localhost.")

    async def _response(self, request: Request, path: str, format: RequestFormat) -> Response:
        if request.method == "GET" and path == "/v1/models":
            return JSONResponse(
                {"object": "list", "data": [*map(_described, self.models)], "has_more": False}
            )
        if request.method == "GET" and path.startswith("/v1/models/"):
            return JSONResponse(_described(self._known(path.removeprefix("/v1/models/"))))
        if path not in _PATHS:
            raise StreamError(ErrorInfo("not-found", f"The paths are: {', '.join(_PATHS)}.", status=404))
        if request.method != "POST":
            raise _refusal(405, "This path takes only POST.")
        turn = read_request(format, await self._body(request), max_bytes=self.max_bytes)
        if turn.error:
            raise StreamError(turn.error)
        model = self.models[self._known(turn.model)]
        if path == _COUNTING:
            return JSONResponse({"input_tokens": estimate_tokens(turn.input, turn.tools)})
        try:
            answer = model(turn)
        except MisuseError as error:
            logger.warning("A request could not be made: %s", error)
            misfit = ErrorInfo("invalid-request", str(error))
            raise StreamError(
                replace(misfit if "errors" in self.reveal else neutral(misfit), status=400)
            ) from None
        return EventStreamResponse(answer, FORMATS[format], turn, self.reveal, _HEARTBEAT, {})

    async def _body(self, request: Request) -> bytes:
        """Stops reading once it is past the limit, which `read_request` then reports."""
        chunks, size = [], 0
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self.max_bytes:
                break
        return b"".join(chunks)

    def _known(self, name: str | None) -> str:
        if name is None:
            raise _refusal(400, "The request lacks the key 'model'.")
        if name not in self.models:
            message = str(unknown_name("model", name[:256], self.models))
            raise StreamError(ErrorInfo("not-found", message, status=404, code="model_not_found"))
        return name


def _refusal(status: int, message: str) -> StreamError:
    return StreamError(ErrorInfo("invalid-request", message, status=status))


def _described(name: str) -> dict[str, Any]:
    """Has the fields of both APIs, which share this path."""
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "rxllm"}
    return openai | {
        "type": "model",
        "display_name": name,
        "lifecycle": "active",
        "created_at": "1970-01-01T00:00:00Z",
    }
