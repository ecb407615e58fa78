"""A long loop against the loopback server, beside the same requests made one by one."""

import pytest

from benchmarks.readers import model_at
from rxllm import pipelines, sinks, sources


async def write(path: str, content: str):
    return "Written."


@pytest.mark.parametrize("steps", [50, 500])
@pytest.mark.parametrize("way", ["requests", "loop"])
def test_a_long_loop(measure, origin, way, steps):
    model = model_at("openai-chat", f"{origin}/openai-chat/tool/10/burst")
    limit = pipelines.step_limit(steps)
    agent = pipelines.loop(model, "Hello.", tools=[write], stop_when=limit, allow_repeat=lambda call: True)
    history = agent.pipe(sinks.transcript()).run()

    async def loop():
        return len(await agent.pipe(sinks.transcript()))

    async def requests():
        for step in range(steps):
            end = await sources.chat(model, history[: 2 * step + 1], tools=[write]).pipe(sinks.result())
        return len(history) * (end.status == "completed")

    measure(f"a step of {steps}", way, loop if way == "loop" else requests, 2 * steps + 1, steps)
