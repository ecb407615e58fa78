"""A step of a streamed agent loop that is saved to SQLite and traced, beside the peers' loops.

A step is a response of 30 events and one tool call. Everybody makes spans without content, and nobody exports
them. pydantic-ai has no session, so its new messages are written to SQLite by hand, after each step.
"""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count

import pytest
from opentelemetry.sdk.trace import TracerProvider

from benchmarks import bodies
from benchmarks.agent_server import EVENTS
from benchmarks.readers import model_at
from rxllm import Session, SqliteStore, pipelines, sinks
from rxllm import operators as ops

MODEL = bodies.MODELS["openai-chat"][1]
_ids = map(str, count())


@pytest.fixture(scope="module")
def agent_origin():
    os.environ["NO_PROXY"] = "127.0.0.1"
    command = [sys.executable, "-m", "benchmarks.agent_server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


def rxllm(url, steps, path, write):
    model, store, provider = model_at("openai-chat", url), SqliteStore(path), TracerProvider()

    async def run():
        session, limit = Session(store, next(_ids)), pipelines.step_limit(steps)
        agent = pipelines.loop(model, "Hello.", tools=[write], session=session, stop_when=limit)
        return (await agent.pipe(ops.trace(provider), sinks.final_message())).text

    return run


def pydantic_ai(url, steps, path, write):
    from pydantic_ai import Agent, InstrumentationSettings, ModelMessagesTypeAdapter, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel(MODEL, provider=OpenAIProvider(api_key="none", base_url=url)), tools=[write]
    )
    agent.instrument = InstrumentationSettings(tracer_provider=TracerProvider(), include_content=False)

    async def run():
        saved, id = 0, next(_ids)
        with closing(sqlite3.connect(path, isolation_level=None)) as file:
            file.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            file.execute("CREATE TABLE IF NOT EXISTS log (id, data)")
            async with agent.iter("Hello.", usage_limits=UsageLimits(request_limit=steps)) as running:
                async for node in running:
                    if Agent.is_model_request_node(node):
                        async with node.stream(running.ctx) as events:
                            async for _ in events:
                                pass
                        new = running.all_messages()[saved:]
                        file.execute(
                            "INSERT INTO log VALUES (?, ?)", (id, ModelMessagesTypeAdapter.dump_json(new))
                        )
                        saved += len(new)
        return running.result.output

    return run


def agents_sdk(url, steps, path, write):
    import agents
    from openai import AsyncOpenAI

    agents.set_trace_processors([])  # the default one sends traces to OpenAI
    model = agents.OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(api_key="none", base_url=url))
    agent = agents.Agent(name="writer", model=model, tools=[agents.function_tool(write)])
    config = agents.RunConfig(trace_include_sensitive_data=False)

    async def run():
        with closing(agents.SQLiteSession(next(_ids), path)) as session:
            running = agents.Runner.run_streamed(
                agent, "Hello.", session=session, max_turns=steps, run_config=config
            )
            async for _ in running.stream_events():
                pass
        return running.final_output

    return run


@pytest.mark.parametrize(
    ("library", "steps"),
    [
        *((library, steps) for steps in (10, 50) for library in (rxllm, pydantic_ai, agents_sdk)),
        (rxllm, 500),
    ],
)
def test_a_saved_and_traced_step(measure, agent_origin, tmp_path, library, steps):
    written = []

    async def write(path: str, content: str) -> str:
        """Writes a file."""
        written.append(path)
        return "Written."

    run = library(f"{agent_origin}/{steps}", steps, tmp_path / "sessions.db", write)

    async def work():
        written.clear()
        return await run(), len(written)

    expected = bodies.expected("text", EVENTS), steps - 1
    measure(f"a saved and traced step of {steps}", library.__name__, work, expected, steps)
