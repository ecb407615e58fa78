"""HTTP, credentials, recording and the cache. The names here are for writing a transport of your own."""

from rxllm.protocol.transport import Post, PushingReply, Reply, Transport

__all__ = ["Post", "PushingReply", "Reply", "Transport"]
