"""A batch's table lines up with the table that its prompts came from."""

import pytest

from rxllm import pipelines, sources

pandas = pytest.importorskip("pandas")
SHOUT = sources.fake(lambda sent: sent[-1].text.upper())


async def test_answers_land_in_the_rows_of_their_prompts():
    table = pandas.DataFrame({"prompt": ["c", "skip", "a", "b"]}).drop(1).sort_values("prompt")
    results = await pipelines.batch(SHOUT, table.prompt)
    table["answer"] = results.to_pandas().text
    assert list(table.answer) == ["A", "B", "C"]
    results.reverse()
    assert list(results.to_pandas().text.items()) == [(0, "C"), (3, "B"), (2, "A")]


async def test_other_prompts_are_numbered_from_zero():
    assert list((await pipelines.batch(SHOUT, ["a", "b"])).to_pandas().index) == [0, 1]
