import asyncio

import pytest

from rxllm import operators as ops
from rxllm import pipelines, sinks, sources


@pytest.mark.parametrize("passes", [True, False])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("by", ["sentence", "whole", "input"])
async def test_after_a_loop_a_tool_runs_only_once_the_checks_have_passed(by, is_nested, passes):
    removed = []

    async def remove(path: str):
        removed.append(path)

    async def check(text):
        for _ in range(100):  # long enough for a tool that did not wait to have run
            await asyncio.sleep(0)
        return passes or "/etc" not in text

    def agent():
        model = sources.fake(sources.fake_call("remove", path="/etc"), "Done.")
        return pipelines.loop(model, "Remove /etc.", tools=[remove])

    parent = pipelines.loop(sources.fake(sources.fake_call("agent"), "Done."), "Remove /etc.", tools=[agent])
    async with asyncio.timeout(10):
        end = await (parent if is_nested else agent()).pipe(ops.guard(check, by), sinks.result())
    assert (removed, end.reason) == ((["/etc"], "stop") if passes else ([], "content-filter"))
