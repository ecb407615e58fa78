from .gateway import gateway
from .notes import Data
from .turn import Turn, read_request

__all__ = ["Data", "Turn", "gateway", "read_request"]
