"""What is behind `Pipeline`: reading, writing and drawing specs."""

from rxllm import operators, sinks, sources
from rxllm.pipelines.agent import conditions, loop  # noqa: F401

# A function tells specs about itself when it is imported, and these packages import theirs on first use.
for _package in (operators, sinks, sources):
    for _name in _package.__all__:
        getattr(_package, _name)
