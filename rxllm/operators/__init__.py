"""Operators, to `pipe` between a source and a sink. Stock RxPY operators mix freely with them."""

from lazy_loader import attach_stub

# The names are listed in __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
