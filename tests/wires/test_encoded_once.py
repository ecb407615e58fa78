"""A request that reuses an earlier one's encoding is the same, byte for byte, as one that does not."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rxllm import Message, Models, ToolCall, ToolResult, normalize
from rxllm.catalog.fitting import prepare
from rxllm.wires.memo import HistoryMemo
from tests.wires.test_refusals import MODELS, options, transcripts

ONE_A_WIRE = {Models().resolve(model).wire: model for model in MODELS}


def tool_turns(count):
    calls = [ToolCall(f"call_{at % 5}", "look", {"at": at}) for at in range(count)]
    return [
        each
        for call in calls
        for each in (Message.assistant(call), Message.tool(ToolResult(call.id, "Seen.")))
    ]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: f"{model.name}-{model.wire or ''}")
@settings(max_examples=settings().max_examples // 30)
@given(data=st.data(), first=options(), second=options())
def test_as_the_history_grows_is_edited_and_gets_other_options(model, data, first, second):
    endpoint, memo = Models().resolve(model), HistoryMemo()
    whole = normalize(["Go.", *tool_turns(2)]) + data.draw(transcripts(endpoint)) + tool_turns(2)
    other = data.draw(transcripts(endpoint))
    requests = [(whole[:length], first) for length in range(1, len(whole) + 1)]

    async def compare():
        for transcript, chosen in [
            *requests,
            (whole, second),
            (whole[:5] + other, second),
            (other + whole, first),
        ]:
            reusing = await prepare(endpoint, transcript, chosen, memo=memo)
            assert reusing.body == (await prepare(endpoint, transcript, chosen)).body

    asyncio.run(compare())


@pytest.mark.parametrize("wire", ONE_A_WIRE)
async def test_all_but_the_latest_turn_is_kept(wire):
    endpoint, memo, transcript = (
        Models().resolve(ONE_A_WIRE[wire]),
        HistoryMemo(),
        normalize(["Go.", *tool_turns(9)]),
    )
    await prepare(endpoint, transcript[:-2], {}, memo=memo)
    [before] = memo.encoded.values()
    await prepare(endpoint, transcript, {}, memo=memo)
    [after] = memo.encoded.values()
    assert (len(after.turns), len(after.items)) == (17, 17)
    assert after.items[14] is before.items[14]
    assert after.turns[1] is before.turns[1]
