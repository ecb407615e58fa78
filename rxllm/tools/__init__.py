"""Tools and structured output: schemas from Python types, and the checks that a model's JSON must pass."""

from rxllm.tools.output import output_schema
from rxllm.tools.tool import Tool, ToolLike, as_tools, spec_of

__all__ = ["Tool", "ToolLike", "as_tools", "output_schema", "spec_of"]
