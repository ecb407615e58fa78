"""The web in both directions: reads what chat clients send, and serves any pipeline as a model."""

from rxllm.web.gateway import gateway
from rxllm.web.notes import Data
from rxllm.web.turn import Turn, read_request

__all__ = ["Data", "Turn", "gateway", "read_request"]
