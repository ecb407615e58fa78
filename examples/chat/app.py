"""A chat backend with a page: a server's tool, a browser's tool, an approval and uploads.

    pip install ".[web]"
    uvicorn --app-dir examples/chat app:app

It needs no key, because a script stands in for the model. For a real one, set MODEL=openai/gpt-5.
"""

import os
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from rxllm import ToolCall, Transcript, pipelines, sinks, sources, tool, web


def weather(city: str) -> str:
    """Gives the weather in a city."""
    return f"It is sunny in {city}."


@tool(approval=True)
def refund(order: int) -> str:
    """Refunds an order."""
    return f"Order {order} is refunded."


def script(sent: Transcript) -> str | ToolCall:
    """Plays the model: it calls the tool that the user hints at, and then repeats the result."""
    last = sent[-1]
    if last.tool_results:
        return last.tool_results[0].content
    if files := [part for part in last.content if part.type in ("image", "file")]:
        return f"I have your {files[0].type}."
    calls = {
        "weather": sources.fake_call("weather", city="Oslo"),
        "refund": sources.fake_call("refund", order=12),
        "zone": sources.fake_call("time_zone"),
    }
    hinted = (call for word, call in calls.items() if word in last.text.lower())
    return next(hinted, f"You said: {last.text}")


MODEL = os.environ.get("MODEL") or sources.fake(script, delay=0.02)


async def chat(request: Request) -> Response:
    """The whole backend. The AI SDK's `useChat` works with it too."""
    turn = web.read_request("ai-sdk", await request.body())
    tools = [weather, refund, *turn.tools]
    answer = pipelines.loop(MODEL, turn.input, system="Be brief.", tools=tools, decisions=turn.decisions)
    return answer.pipe(sinks.serve(turn))


async def page(_: Request) -> Response:
    return FileResponse(Path(__file__).with_name("index.html"))


app = Starlette(routes=[Route("/", page), Route("/api/chat", chat, methods=["POST"])])
