from .chat import chat
from .compare import compare
from .fake import fake, fake_call
from .from_bytes import from_bytes
from .from_events import from_events
from .from_file import from_file
from .from_response import from_response
from .from_store import from_store
from .hedge import hedge
from .pick_up import pick_up
from .recorded import recorded
from .replay import replay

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
