"""Tools and structured output: schemas from Python types, and the checks that a model's JSON must pass."""

from rxllm.tools.context import ToolContext
from rxllm.tools.output import output_schema
from rxllm.tools.results import Defer
from rxllm.tools.tool import Tool, ToolLike, as_tools, spec_of, tool

__all__ = ["Defer", "Tool", "ToolContext", "ToolLike", "as_tools", "output_schema", "spec_of", "tool"]
