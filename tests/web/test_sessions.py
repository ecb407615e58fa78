"""An endpoint that keeps its conversations in sessions."""

import json

import pytest

from rxllm import MemoryStore, Session, pipelines, sinks, sources, web
from tests.web.support import Client


async def post(store, model, *texts, **fields):
    messages = [{"role": "user", "parts": [{"type": "text", "text": text}]} for text in texts]
    turn = web.read_request("ai-sdk", json.dumps({"messages": messages, **fields}))
    session = Session(store, f"chat/{turn.chat_id}")
    turn = await turn.in_session(session)
    return Client(pipelines.loop(model, turn.input, session=session).pipe(sinks.serve(turn)))


async def test_requests_with_no_chat_id_share_no_history():
    store, parrot = MemoryStore(), sources.fake(lambda sent: " ".join(each.text for each in sent))
    assert b"SECRET" in (await (await post(store, parrot, "SECRET"))).body
    second = await (await post(store, parrot, "Hello"))
    assert b"Hello" in second.body and b"SECRET" not in second.body


@pytest.mark.parametrize("format", ["ai-sdk", "ag-ui", "openai"])
async def test_a_bad_body_reaches_its_400_though_the_session_is_named_by_the_chat_id(format):
    turn = web.read_request(format, b"not JSON")
    turn = await turn.in_session(Session(MemoryStore(), turn.chat_id))
    assert turn.error.status == 400
