"""Tools and structured output: schemas from Python types, and the checks that a model's JSON must pass."""

from rxllm.tools.tool import Tool, ToolLike, as_tools, spec_of

__all__ = ["Tool", "ToolLike", "as_tools", "spec_of"]
