"""Serve pipeline specs as models, to programs that speak OpenAI's or Anthropic's API."""

import gc
import logging
import os
import socket
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from reactivex import Observable

from rxllm.operators.limiting.limiter import Limiter
from rxllm.pipelines.pipeline import Pipeline, parts_of
from rxllm.pipelines.specs.calls import Invocation, item_types, parameters, prompted, takes_input
from rxllm.pipelines.specs.writer import is_sink
from rxllm.protocol.errors import MisuseError, missing_extra
from rxllm.protocol.events import Event
from rxllm.protocol.limits import MIB
from rxllm.render.terminal import printable
from rxllm.web import Turn, gateway

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

KEY_VARIABLE = "RXLLM_SERVE_KEY"
_BYTES_BETWEEN_COLLECTIONS = 32 * MIB


def add_arguments(parser: ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("specs", nargs="+", metavar="SPEC", help="each is the model of its file's name")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: 8000)")
    parser.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs a key")
    parser.add_argument("--key", help=f"the API key to demand; {KEY_VARIABLE} keeps it out of `ps`")
    parser.add_argument("--show-errors", action="store_true", help="pass on providers' own error messages")


def run(options: Namespace) -> int:
    """Serves until it is interrupted."""
    try:
        import uvicorn

        from rxllm.web.gateway_app import is_loopback
    except ImportError:
        raise missing_extra("rxllm serve", "web") from None

    key = options.key or os.environ.get(KEY_VARIABLE) or None
    if key is None and not is_loopback(options.host):
        raise MisuseError(
            f"Anyone who can reach {options.host!r} could spend your providers' keys. "
            f"Set {KEY_VARIABLE} to a key that clients must send, or leave out --host."
        )
    if not 0 <= options.port < 65536:
        raise MisuseError(f"There is no port {options.port}.")
    for name, value in os.environ.items():
        has_our_port = name.endswith("_BASE_URL") and f":{options.port}/" in f"{value}/"
        if has_our_port and is_loopback(urlsplit(value).hostname or ""):
            raise MisuseError(f"{name} points at this server, which would ask itself. Unset it here.")
    models = _models(list(map(Path, options.specs)))
    app = _collecting(gateway(models, key=key, reveal="errors" if options.show_errors else ()))

    logging.basicConfig(format="%(asctime)s %(message)s")
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=10
    )
    host, is_v6 = options.host.strip("[]"), ":" in options.host
    with socket.create_server(
        (host, options.port), family=socket.AF_INET6 if is_v6 else socket.AF_INET
    ) as ours:
        ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or deltas would wait for each other
        url = f"http://{f'[{host}]' if is_v6 else host}:{ours.getsockname()[1]}/v1"
        print(printable(f"Serving {', '.join(models)} at {url}"), file=sys.stderr, flush=True)
        # Requests leave no cyclic garbage as a rule, and the collector would walk those that are still open.
        gc.set_threshold(100_000, 1, 1)
        gc.freeze()  # what has been imported stays, so no collection need look at it
        uvicorn.Server(config).run([ours])
    return 0


def _collecting(app: "ASGIApp") -> "ASGIApp":
    """Collects garbage by the size of the requests. Python's collector counts objects, whatever their size.

    A request that fails or is left can leave a small reference cycle that holds its whole prompt.
    """
    received = 0

    async def collecting(scope: "Scope", receive: "Receive", send: "Send") -> None:
        async def counting() -> "Message":
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received >= _BYTES_BETWEEN_COLLECTIONS:
                received = 0
                gc.collect()
            return message

        await app(scope, counting, send)

    return collecting


def _models(paths: list[Path]) -> dict[str, Callable[[Turn], Observable[Event]]]:
    models: dict[str, Callable[[Turn], Observable[Event]]] = {}
    for path in paths:
        if path.stem in models:
            raise MisuseError(f"Two specs would be the model {path.stem!r}. Rename one of the files.")
        source, *operators = parts_of(Pipeline.from_file(path))
        parts = [source, *(operator for operator in operators if not is_sink(operator))]
        if not prompted(source):
            raise MisuseError(
                f"{path} cannot be served: it needs a source that takes an input, such as chat."
            )
        if item_types(parts[-1].function)[1] not in (Event, Any) and parts[-1].name != "pipe":
            raise MisuseError(f"{path} cannot be served: {parts[-1].name} does not give one answer's events.")
        models[path.stem] = partial(_answer, _with_calls(parts, _shared))
    return models


def _answer(parts: list[Any], turn: Turn) -> Observable[Event]:
    source, *operators = _with_calls(parts, partial(_asking, turn))
    return Pipeline(*operators, source=source).stream(turn.input)


def _with_calls(value: Any, change: Callable[[Invocation], object]) -> Any:
    """A copy in which `change` has replaced each call, at any depth."""
    if type(value) in (list, tuple):
        return type(value)(_with_calls(item, change) for item in value)
    if type(value) is dict:
        return {name: _with_calls(item, change) for name, item in value.items()}
    if isinstance(value, Invocation):
        return change(replace(value, options=_with_calls(dict(value.options), change)))
    return value


def _shared(call: Invocation) -> object:
    """Makes a budget or a rate limit once. One that was new for each request would limit nothing."""
    return call.make() if isinstance(call.function, type) and issubclass(call.function, Limiter) else call


def _asking(turn: Turn, call: Invocation) -> Invocation:
    """Adds the request's tools and options to a source, fallbacks included. What the spec sets stands."""
    if not takes_input(call.function):
        return call
    own = {name: value for name, value in call.options.items() if value is not None}
    asked: dict[str, Any] = {**turn.options, **own}
    if turn.tools:
        asked["tools"] = [*own.get("tools", ()), *turn.tools]
    if (wanted := turn.options.get("max_tokens")) and "max_tokens" in own:
        asked["max_tokens"] = min(wanted, own["max_tokens"])
    known = parameters(call.function)
    return replace(call, options={**call.options, **{name: asked[name] for name in asked if name in known}})
