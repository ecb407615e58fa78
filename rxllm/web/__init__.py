"""The web in both directions: reads what chat clients send, and serves any pipeline as a model."""

from lazy_loader import attach_stub

# The names are listed in __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
