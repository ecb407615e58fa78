"""`decode` is written beside its four stages, because `sources.chat` needs it too."""

from rxllm.operators.decoding import decode

__all__ = ["decode"]
