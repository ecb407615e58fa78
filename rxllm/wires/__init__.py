"""A wire is one API's format: it encodes a request and translates the response, and does nothing else."""

from importlib import import_module

from rxllm.protocol.errors import unknown_name
from rxllm.wires.request import HttpRequest, Request
from rxllm.wires.translator import Translator
from rxllm.wires.wire import Wire

__all__ = ["HttpRequest", "Request", "Translator", "Wire", "get_wire", "register_wire", "wire_names"]

# Loaded on first use. Each package has a `WIRE`.
_BUILT_IN = ("openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "cohere", "ollama")
_wires: dict[str, Wire] = {}


def register_wire(wire: Wire) -> None:
    _wires[wire.name] = wire


def wire_names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *_wires]))


def get_wire(name: str) -> Wire:
    if name not in _wires:
        if name not in _BUILT_IN:
            raise unknown_name("wire", name, wire_names())
        register_wire(import_module(f"rxllm.wires.{name.replace('-', '_')}").WIRE)
    return _wires[name]
