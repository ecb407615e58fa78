"""One request of a chat client, read and checked."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import urandom
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, get_args

from rxllm.catalog.options import ChatOptions
from rxllm.protocol.errors import ErrorInfo, MisuseError, unknown_name
from rxllm.protocol.json import JsonError, loads, well_formed
from rxllm.protocol.limits import MIB
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolSpec
from rxllm.protocol.store import SessionBusyError
from rxllm.protocol.transcript import Transcript
from rxllm.stores.session import Session
from rxllm.tools.results import Answer, Deny
from rxllm.web.notes import Opening
from rxllm.web.seal import Seal

if TYPE_CHECKING:
    from rxllm.web.reading.request import ClientRequest
    from rxllm.web.sealer import Sealer
    from rxllm.web.tickets import Wait

RequestFormat = Literal["ai-sdk", "ai-sdk-6", "ag-ui", "openai", "openai-responses", "anthropic"]

MAX_BYTES = 32 * MIB
_BROWSER_FORMATS = ("ai-sdk", "ai-sdk-6", "ag-ui")
# A stopped answer holds its session while its tools end and it is saved. The next message often comes sooner.
_SECONDS_FOR_SESSION = 3
_BUSY = "This conversation is still being answered. Try again when that answer has ended."
# The input of a refused turn. It says nothing, but lets the endpoint go on to `sinks.serve`.
_NO_INPUT = Transcript((Message("user"),))


@dataclass(frozen=True)
class Turn:
    """What a client asked for. `read_request` makes it, and `sinks.serve(turn)` answers it.

    Args:
        format: The format that it came in, and is answered in.
        input: The conversation, for `pipelines.loop` or `sources.chat`.
        tools: The client's own tools. One that has the name of a server's tool gives way to that.
        decisions: The approvals and denials that were verified, for `pipelines.loop`.
        options: The sampling options of an API request, for `**turn.options`. A browser sets none.
        chat_id: The browser's id for the conversation. Check that the user may open it. A request with no id
            gets a new random one, so that such requests never share a session.
        model: The model that an API request names.
        streams: Whether the client asked for a stream.
        regenerates: Whether the client says that it wants its last answer again.
        body: The parsed JSON, for fields of your own.
        error: Why the request is refused. Then `sinks.serve` answers with its status, and runs nothing.

    Example:
        ```python
        from rxllm import web

        turn = web.read_request("openai", b'{"messages": [{"role": "user", "content": "Tide?"}], "seed": 7}')
        assert (turn.input[0].text, turn.options, turn.streams) == ("Tide?", {"seed": 7}, False)
        ```
    """

    format: RequestFormat
    input: Transcript = field(default=_NO_INPUT, repr=False)
    tools: tuple[ToolSpec, ...] = ()
    decisions: Mapping[str, bool | Deny | Answer] = field(default_factory=dict)
    options: ChatOptions = field(default_factory=ChatOptions)
    chat_id: str = field(default_factory=lambda: urandom(16).hex())
    model: str | None = None
    streams: bool = True
    regenerates: bool = False
    body: Mapping[str, Any] = field(default_factory=dict, repr=False)
    error: ErrorInfo | None = None
    _request: "ClientRequest | None" = field(default=None, repr=False)
    _seal: Seal | None = field(default=None, repr=False)
    _waits: "Mapping[str, Wait]" = field(default_factory=dict, repr=False)

    async def in_session(self, session: Session) -> "Turn":
        """Returns the turn for a loop that has a session: only what is new, and what waits there.

        The client's history is ignored. An approval counts if its call waits in the session, on any worker
        and with no secret. If the user regenerates an answer or edits a message, the session is rewound.

        If an earlier answer still holds the session, this waits up to three seconds for it to end. After
        that the turn is refused, with the status 409.

        Args:
            session: The session that the loop will be given.

        Example:
            ```python
            from rxllm import MemoryStore, Session, pipelines, sources, web

            body = b'{"id": "7", "messages": [{"role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}'
            session = Session(MemoryStore(), "chat-7")
            turn = await web.read_request("ai-sdk", body).in_session(session)
            await pipelines.loop(sources.fake("Hello."), turn.input, session=session)
            ```
        """
        from rxllm.web.news import new_messages
        from rxllm.web.tickets import decided

        if (request := self._request) is None:
            return self
        if not await _becomes_free(session):
            return self._refused(_BUSY, 409)
        saved = (await session.transcript()).messages
        try:
            new, keep = new_messages(request, saved)
            decisions = decided(request.replies, saved) if keep is None else {}
            if not (new or saved):
                raise ValueError("This conversation is unknown, and the request has no message to begin it.")
            if keep is not None:
                await session.rewind(keep)
        except SessionBusyError:
            return self._refused(_BUSY, 409)
        except ValueError as error:
            return self._refused(str(error))
        # The session keeps what a seal would hold, so none is made.
        return replace(self, input=Transcript(tuple(new)), decisions=decisions, error=None, _seal=None)

    def _refused(self, why: str, status: int = 400) -> "Turn":
        return replace(
            self, input=_NO_INPUT, decisions={}, error=ErrorInfo("invalid-request", why, status=status)
        )

    @property
    def _opening(self) -> Opening:
        return self._request.opening if self._request else Opening()

    def _sealer(self) -> "Sealer | None":
        from rxllm.web.sealer import Sealer

        return Sealer(self._seal, self._opening.chat_id, self._waits) if self._seal else None


async def _becomes_free(session: Session) -> bool:
    deadline = monotonic() + _SECONDS_FOR_SESSION
    while True:
        try:
            writer = await session.store.hold(session.id)
        except SessionBusyError:
            if monotonic() >= deadline:
                return False
            await asyncio.sleep(0.05)
        else:
            await writer.close(finished=True)
            return True


def read_request(
    format: RequestFormat,
    body: bytes | str,
    *,
    secret: str | bytes | None = None,
    max_bytes: int = MAX_BYTES,
) -> Turn:
    """Reads the body of a chat client's request.

    A bad body does not raise. It gives a turn with an `error`, which `sinks.serve(turn)` answers with a 400
    in the client's own format. If you use the turn in any other way, check `turn.error` first.

    Args:
        format: `"ai-sdk"` (or `"ai-sdk-6"` for version 6), `"ag-ui"`, `"openai"`, `"openai-responses"` or
            `"anthropic"`.
        body: The request's JSON.
        secret: Seals the approvals and signatures that a browser keeps. The default is the variable
            `RXLLM_SECRET`, or else a random key that only this process has. Each process that has the secret
            accepts an approval once, so a repeated request can run its tool again on another worker or after
            a restart. `Turn.in_session` prevents that.
        max_bytes: The largest body to accept.

    Example:
        ```python
        from rxllm import pipelines, sinks, sources, web

        body = b'{"messages": [{"role": "user", "parts": [{"type": "text", "text": "Tide?"}]}]}'
        turn = web.read_request("ai-sdk", body)
        answer = pipelines.loop(sources.fake("Noon."), turn.input, tools=turn.tools, decisions=turn.decisions)
        response = answer.pipe(sinks.serve(turn))
        ```
    """
    from rxllm.web.tickets import redeem

    if format not in get_args(RequestFormat):
        raise unknown_name("format", format, get_args(RequestFormat))
    if not isinstance(body, bytes | bytearray | str):
        raise MisuseError(f"The body is bytes, from `await request.body()`, not a {type(body).__name__}.")
    seal = Seal(secret) if format in _BROWSER_FORMATS else None
    turn = Turn(format)
    try:
        fields = _parsed(body, max_bytes)
        request = _read(format, fields, seal)
        options: Any = request.options
        turn = Turn(
            format,
            Transcript(tuple(request.messages)),
            request.tools,
            options=options,
            chat_id=request.chat_id or turn.chat_id,
            model=request.opening.model,
            streams=request.streams,
            regenerates=bool(request.regenerates),
            body=fields,
            _request=request,
            _seal=seal,
        )
        if not request.messages:
            raise ValueError("The request has no messages.")
        if seal is None:
            return turn
        messages, decisions, waits = redeem(request, seal)
        return replace(turn, input=Transcript(tuple(messages)), decisions=decisions, _waits=waits)
    except ValueError as error:
        return turn._refused(str(error))


def _parsed(body: bytes | str, max_bytes: int) -> dict[str, Any]:
    if len(body) > max_bytes:
        raise ValueError(f"The request is larger than the limit of {max_bytes:,} bytes.")
    try:
        text = body if isinstance(body, str) else body.decode()
        fields = loads(text)
    except (JsonError, UnicodeError) as error:
        raise ValueError(f"The request is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("The request must be a JSON object.")
    # A page that cuts a string in the middle of an emoji sends half of a surrogate pair.
    return well_formed(fields) if "\\ud" in text or "\\uD" in text else fields


def _read(format: RequestFormat, fields: dict[str, Any], seal: Seal | None) -> "ClientRequest":
    from rxllm.web.reading import ag_ui, ai_sdk, apis
    from rxllm.web.reading.request import check_urls, client_tools

    if seal:
        request = (ag_ui.read if format == "ag-ui" else ai_sdk.read)(fields, seal)
    else:
        request = apis.READERS[format](fields)
    check_urls(request.messages)
    check_urls([Message.tool(reply.result) for reply in request.replies if reply.result])
    request.tools = client_tools(request.tools)
    return request
