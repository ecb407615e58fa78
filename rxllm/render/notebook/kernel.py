"""Whether we run in a notebook."""

from rxllm.runtime.notebook import notebook_shell

__all__ = ["notebook_shell"]
