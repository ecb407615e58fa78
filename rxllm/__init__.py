"""LLM streams as RxPY observables of typed events."""

from lazy_loader import attach_stub

# These cannot wait for their first use.
import rxllm.render.notebook  # gives messages their HTML repr
import rxllm.requesting.timed  # most of a request's code, whose import would stall a running event loop
import rxllm.runtime.threads  # Python refuses to import its thread pool once the main thread has ended
import rxllm.wires  # noqa: F401  # lets a transcript be made of dicts

__version__ = "0.1.0"

# The names are listed in __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
