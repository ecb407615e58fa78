"""The interfaces that a store of your own implements. The built-in stores are at the top level."""

from rxllm.protocol.store import UNKNOWN_STREAM, WRITER_GONE, LimitStore, SessionStore, Store, Writer

__all__ = ["UNKNOWN_STREAM", "WRITER_GONE", "LimitStore", "SessionStore", "Store", "Writer"]
