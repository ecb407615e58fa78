"""An endpoint that keeps its conversations in sessions."""

import asyncio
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


async def test_a_message_sent_right_after_stop_is_answered():
    store = MemoryStore()
    first = await post(store, sources.fake("word " * 5000, delay=0.001), "One", id="7")
    await first.sees(b"word")
    posting = asyncio.create_task(post(store, sources.fake("Second."), "Two", id="7"))
    await asyncio.sleep(0)  # it finds the session held
    assert not posting.done()
    await first.leave()
    assert b"Second." in (await (await posting)).body
    saved = await Session(store, "chat/7").transcript()
    assert [message.text[:4] for message in saved] == ["One", "word", "Two", "Seco"]


async def test_a_session_that_stays_busy_is_a_409_that_hides_its_id(monkeypatch):
    monkeypatch.setattr("rxllm.web.turn._SECONDS_FOR_SESSION", 0)
    store = MemoryStore()
    writer = await store.hold("chat/7")
    client = await (await post(store, sources.fake("Hi."), "Two", id="7"))
    await writer.close(finished=True)
    assert (client.status, b"still being answered" in client.body) == (409, True)
    assert b"chat/7" not in client.body


@pytest.mark.parametrize(("again", "asked"), [(["One", "Two"], ["One", "Two"]), (["One"], ["One", "One"])])
async def test_a_message_whose_stopped_answer_the_client_dropped_is_saved_once(again, asked):
    store = MemoryStore()
    first = await post(store, sources.fake("word " * 5000, delay=0.001), "One", id="7")
    await first.sees(b"word")
    await first.leave()
    await (await post(store, sources.fake("Second."), *again, id="7"))
    saved = await Session(store, "chat/7").transcript()
    assert [message.text for message in saved if message.role == "user"] == asked
