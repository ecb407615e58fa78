"""A wire is one API's format: it encodes a request and translates the response.

Some wires also have a reader, which turns input in their API's format into messages.
"""

from collections.abc import Sequence
from importlib import import_module

from rxllm.protocol.errors import unknown_name
from rxllm.protocol.fragments import CallFragment, Frame, Piece, UsageReport
from rxllm.protocol.loose_input import read_with
from rxllm.protocol.messages import Message
from rxllm.wires.request import HttpRequest, Request
from rxllm.wires.translator import Translator
from rxllm.wires.wire import Wire

__all__ = [
    "CallFragment",
    "Frame",
    "HttpRequest",
    "Piece",
    "Request",
    "Translator",
    "UsageReport",
    "Wire",
    "get_wire",
    "register_wire",
    "wire_names",
]

# Loaded on first use. Each package has a `wire.WIRE`.
_BUILT_IN = ("openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "cohere", "ollama")
_wires: dict[str, Wire] = {}


def register_wire(wire: Wire) -> None:
    """Makes a wire available by its name, in place of any other of that name.

    Args:
        wire: The wire. docs/architecture.md shows how to write one.

    Example:
        ```python
        from dataclasses import replace

        from rxllm.wires import get_wire, register_wire

        register_wire(replace(get_wire("openai-chat"), name="acme-chat", key_header="x-acme-key"))
        ```
    """
    _wires[wire.name] = wire


def wire_names() -> list[str]:
    """Returns the names of the built-in wires, and then of the registered ones.

    Example:
        ```python
        from rxllm.wires import wire_names

        assert "anthropic" in wire_names()
        ```
    """
    return list(dict.fromkeys([*_BUILT_IN, *_wires]))


def get_wire(name: str) -> Wire:
    """Returns a wire, and loads it if this is its first use.

    Args:
        name: One of `wire_names()`. Any other raises `MisuseError`.

    Example:
        ```python
        from rxllm.wires import get_wire

        assert get_wire("anthropic").key_header == "x-api-key"
        ```
    """
    if name not in _wires:
        if name not in _BUILT_IN:
            raise unknown_name("wire", name, wire_names())
        register_wire(import_module(f"rxllm.wires.{name.replace('-', '_')}.wire").WIRE)
    return _wires[name]


def _load_readers(items: Sequence[object], earlier: tuple[Message, ...]) -> tuple[Message, ...]:
    """Reads the first input that holds a dict. The readers load three wires, so they wait until then."""
    from rxllm.wires.mixed_input import read_mixed

    read_with(read_mixed)
    return read_mixed(items, earlier)


read_with(_load_readers)
