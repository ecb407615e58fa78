"""Where streams start. Sources are cold: nothing happens until something subscribes."""

from rxllm.runtime.naming import name_exports
from rxllm.sources.byte_sources import from_bytes, from_file, from_response
from rxllm.sources.chat import chat
from rxllm.sources.compare import compare
from rxllm.sources.fake import fake, fake_call
from rxllm.sources.hedge import hedge
from rxllm.sources.replay import recorded, replay
from rxllm.sources.served import from_events, from_store

__all__ = [
    "chat",
    "compare",
    "fake",
    "fake_call",
    "from_bytes",
    "from_events",
    "from_file",
    "from_response",
    "from_store",
    "hedge",
    "recorded",
    "replay",
]

name_exports(globals(), ["chat", "compare", "fake", "from_file", "hedge", "recorded", "replay"])
