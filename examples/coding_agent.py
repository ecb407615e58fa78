"""A coding agent for the terminal. It reads and writes the files of one folder, and asks before each write.

    pip install ".[mcp,otel]" opentelemetry-sdk
    python examples/coding_agent.py FOLDER [provider/model]

With no model named, a script plays one. Type while it works to steer it. Ctrl-C quits, and the next start
goes on from there.
"""

import asyncio
import sys
import threading
from contextlib import suppress
from datetime import date
from pathlib import Path

from mcp import Client
from mcp.server import MCPServer
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rxllm import Session, SqliteStore, StreamError, ToolContext, mcp_tools, pipelines, sinks, sources, tool
from rxllm import operators as ops

calendar = MCPServer("calendar", log_level="ERROR")  # Client also takes another server's URL or command
calendar.add_tool(lambda: str(date.today()), name="today", description="Gives today's date.")


def scripted(sent):
    """Stands in for a model. It looks at the latest message, and takes the next step of one fixed job."""
    if sent.system == "You review code.":
        return "It looks right." if sent[-1].tool_results else sources.fake_call("read", path="hello.py")
    if sent[-1].role == "user":
        return ["I will look up the date, and then write hello.py.", sources.fake_call("today")]
    called, result = sent[-2].tool_calls[0].name, sent[-1].tool_results[0].content
    if called == "today":
        return sources.fake_call("write", path="hello.py", content=f"print('Hello, {result}')\n")
    return sources.fake_call("review", path="hello.py") if result == "Done." else f"Finished. {result}"


def inside(folder: Path, path: str) -> Path:
    """Hidden files are refused too: they hold keys, Git's hooks and this agent's own session."""
    resolved = (folder / path).resolve()
    is_hidden = any(part.startswith(".") for part in resolved.parts[len(folder.parts) :])
    if is_hidden or not resolved.is_relative_to(folder):
        raise ValueError(f"{path} is hidden, or outside the folder.")
    return resolved


def read(path: str, folder: ToolContext[Path]) -> str | list[str]:
    """Reads a file, or lists a folder."""
    found = inside(folder.value, path)
    return sorted(each.name for each in found.iterdir()) if found.is_dir() else found.read_text("utf-8")


@tool(approval=True, sequential=True, idempotent=True)
def write(path: str, content: str, folder: ToolContext[Path]) -> None:
    """Creates or replaces a file."""
    (file := inside(folder.value, path)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content, "utf-8")


def read_keyboard(typed: asyncio.Queue[str], main: asyncio.Task[None]) -> None:
    loop = main.get_loop()
    with open(0, "rb", buffering=0) as keyboard:  # a thread that waits on sys.stdin would hold up the exit
        for line in filter(bytes.strip, keyboard):
            loop.call_soon_threadsafe(typed.put_nowait, line.decode(errors="replace").strip())
    loop.call_soon_threadsafe(main.cancel)  # Ctrl-D


async def chat(folder: Path, model, tracing: TracerProvider) -> None:
    @tool(idempotent=True)
    def review(path: str):
        """Asks a second agent to review a file."""
        return pipelines.loop(model, path, system="You review code.", tools=[read], context=folder)

    async def run(input=(), decisions=None):
        options = {"system": "You write code.", "tools": tools, "context": folder, "compact": True}
        options |= {"session": session, "inbox": typed, "stop_when": pipelines.step_limit(50)}
        agent = pipelines.loop(model, input, decisions=decisions, **options)
        try:
            await agent.pipe(ops.trace(tracing, name="coder"), sinks.terminal())
        except StreamError as error:
            print(repr(str(error)), file=sys.stderr)

    session, typed = Session(SqliteStore(folder / ".agent.db"), "main"), asyncio.Queue()
    threading.Thread(target=read_keyboard, args=(typed, asyncio.current_task()), daemon=True).start()
    async with Client(calendar) as client:
        tools = [read, write, review, *await mcp_tools(client)]
        if await session.transcript() and not await session.pending():
            await run()  # finishes what the last start left undone, if anything
        while True:
            call = next(iter(await session.pending()), None)
            prompt = f"Allow {call.name} {call.arguments!r}? [y/n/or say why] " if call else "> "
            print(prompt, end="", flush=True)
            line = await typed.get()
            await (run(decisions={call.id: line == "y"}) if call and line in ("y", "n") else run(line))


if __name__ == "__main__":
    folder, *named = sys.argv[1:] or sys.exit(__doc__)
    model = named[0] if named else sources.fake(scripted, delay=0.03)
    Path(folder).mkdir(exist_ok=True)
    tracing, spans = TracerProvider(), InMemorySpanExporter()  # or an exporter for your own backend
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(chat(Path(folder).resolve(), model, tracing))
    print("\nTraced:", ", ".join(sorted({span.name for span in spans.get_finished_spans()})))
