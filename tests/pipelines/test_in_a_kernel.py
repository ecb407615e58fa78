"""The magic and the batch's bar in a real IPython kernel."""

import pytest

from tests.sinks.test_display_kernel import both_ways, kernel  # noqa: F401

STALLING = """
from rxllm import ErrorInfo, pipelines

async def prompts():
    for prompt in ["good"] * 29 + ["bad"]:
        yield prompt
    await asyncio.Event().wait()

model = sources.fake(lambda sent: ErrorInfo("auth", "<b>No.") if sent[-1].text == "bad" else "Yes.")
"""


@pytest.fixture
def run(kernel):  # noqa: F811
    return kernel.run


def value_of(outputs):
    return outputs[-1][1]["data"]["text/plain"]


@both_ways
def test_the_bar_catches_up_says_why_and_a_stop_loses_nothing(run, form):
    outputs = run(STALLING + form.format("pipelines.batch(model, prompts())"), interrupt_at="30 done")
    frames = [content for _, content in outputs if "data" in content]
    assert len({frame["transient"]["display_id"] for frame in frames}) == 1
    last = frames[-1]["data"]["text/html"]
    assert "30 done, 1 failed (auth)" in last and "&lt;b&gt;No." in last
    assert value_of(run("import sys\nsys.last_value.partial")).endswith("30 results: 29 completed, 1 failed")


def test_a_cell_uses_the_notebooks_variables_and_its_functions_as_they_now_are(run):
    cell = """%%rxllm -o said
source:
  loop:
    model: {fake: [{tool_call: {name: weather}}, Done.]}
    input: Weather in {city}?
    tools: [weather]
sink: transcript"""
    run("%load_ext rxllm\ncity = 'Oslo'")
    for sky in ("Rain", "Sun"):
        assert run(f"def weather(): return {sky!r}") == run(cell) == []
        said = run("said[0].text, said[2].tool_results[0].content")
        assert value_of(said) == repr(("Weather in Oslo?", sky))
    assert "no variable named city" in str(run("del city") + run(cell))
