"""A backend for real clients to talk to. As a program, it is one worker behind a proxy."""

import asyncio
import os
import socket
import sys

import uvicorn
from fastapi import FastAPI, Request
from reactivex.subject import Subject

from rxllm import MemoryStore, RedisStore, Session, ToolSpec, pipelines, sinks, sources, tool, web

LOCATE = ToolSpec("locate", "Finds the user.", {"type": "object"})


def script(sent):
    """Calls each tool that the user names, and then says all that it has been sent."""
    words = sent[-1].text.split() if sent[-1].role == "user" else []
    calls = {
        "weather": sources.fake_call("weather", city="Oslo"),
        "refund": sources.fake_call("refund", order=12),
        **{name: sources.fake_call(name) for name in ("locate", "clerk", "steer")},
    }
    if asked := [calls[word] for word in words if word in calls]:
        return ["Looking.", *asked]
    return " | ".join(described(part) for message in sent for part in message.content)


def described(part):
    if part.type == "tool-call":
        return f"{part.name}()"
    return {"text": lambda: part.text[:24], "tool-result": lambda: part.content}.get(
        part.type, lambda: f"{part.media_type} {part.data}"
    )()


def backend(store=None, reveal=()):
    """`/plain/FORMAT` is the manual's first example. `/kept/FORMAT` has a session, and can be resumed."""
    app, store = FastAPI(), store or MemoryStore()
    model, inbox = sources.fake(script), Subject()
    app.state.refunds = []

    def weather(city: str):
        """The weather."""
        yield web.Data("map", {"city": city}, id="map")
        yield "Rain"

    @tool(approval=True)
    def refund(order: int):
        """Refunds."""
        app.state.refunds.append(order)
        return "Refunded"

    def clerk():
        """A sub-agent."""
        inner = sources.fake(lambda sent: sent[-1].tool_results[0].content if len(sent) > 2 else script(sent))
        return pipelines.loop(inner, "refund", system="SECRET", tools=[refund])

    def steer():
        """Interrupts."""
        inbox.on_next("Hurry")
        return "Steered"

    tools = [weather, refund, clerk, steer]

    @app.post("/plain/{format}")
    @app.post("/plain/{format}/v1/{path:path}")
    async def plain(format: str, request: Request):
        turn = web.read_request(format, await request.body())
        answer = pipelines.loop(
            model, turn.input, tools=[*tools, *turn.tools], decisions=turn.decisions, inbox=inbox
        )
        return answer.pipe(sinks.serve(turn, reveal=reveal))

    @app.post("/kept/{format}")
    async def kept(format: str, request: Request):
        turn = web.read_request(format, await request.body())
        session = Session(store, turn.chat_id)
        turn = await turn.in_session(session)
        answer = pipelines.loop(
            model,
            turn.input,
            tools=[*tools, *turn.tools],
            decisions=turn.decisions,
            session=session,
            inbox=inbox,
        )
        publication = await answer.pipe(sinks.publish(store, turn=turn, reveal=reveal))
        headers = {"x-stream": publication.id, "x-worker": str(os.getpid())}
        return sources.from_store(store, publication.id).pipe(
            sinks.serve(turn, reveal=reveal, headers=headers)
        )

    @app.get("/kept/{format}/{id}")
    async def again(format: str, id: str):
        return sources.from_store(store, id).pipe(sinks.serve(format, headers={"x-worker": str(os.getpid())}))

    return app


async def work(url):
    config = uvicorn.Config(backend(RedisStore(url)), log_config=None, lifespan="off", ws="none")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1]))
