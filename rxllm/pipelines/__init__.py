"""Ready compositions."""

from rxllm.operators.decoding import decode
from rxllm.pipelines.complete import complete

__all__ = ["complete", "decode"]
