"""Where streams start. Sources are cold: nothing happens until something subscribes."""

from rxllm.sources.chat import chat
from rxllm.sources.compare import compare
from rxllm.sources.fake import fake, fake_call
from rxllm.sources.from_bytes import from_bytes
from rxllm.sources.from_events import from_events
from rxllm.sources.from_file import from_file
from rxllm.sources.from_response import from_response
from rxllm.sources.from_store import from_store
from rxllm.sources.hedge import hedge
from rxllm.sources.pick_up import pick_up
from rxllm.sources.recorded import recorded
from rxllm.sources.replay import replay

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
    "pick_up",
    "recorded",
    "replay",
]
