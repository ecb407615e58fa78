"""One library's side of `benchmarks.production`. It reads orders from stdin and answers in JSON."""

import asyncio
import gc
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count as counter
from itertools import pairwise
from statistics import median, quantiles
from time import monotonic, process_time
from urllib.request import urlopen

import msgspec

from benchmarks import bodies, readers
from benchmarks.server import allow_many_files
from rxllm import Image, Message, ToolCall, ToolResult, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.catalog.fitting import prepare
from rxllm.catalog.models import default_models
from rxllm.runtime.prices import load_prices
from rxllm.wires.memo import HistoryMemo

LIBRARY = sys.argv[1]
_runs = counter()


def _rxllm_stream(wire, url, arrivals):
    return readers.rxllm(wire, "text", url, lambda event: arrivals.append(monotonic()))


def _openai_stream(wire, url, arrivals):
    id, client = bodies.MODELS[wire][1], _openai_client().with_options(base_url=url)

    async def chat():
        async with client.chat.completions.stream(model=id, messages=readers.PROMPT) as stream:
            async for event in stream:
                if event.type == "content.delta" and event.delta:
                    arrivals.append(monotonic())
            return (await stream.get_final_completion()).choices[0].message.content

    async def responses():
        async with client.responses.stream(model=id, input="Hello.") as stream:
            async for event in stream:
                if event.type == "response.output_text.delta":
                    arrivals.append(monotonic())
            return (await stream.get_final_response()).output_text

    return chat if wire == "openai-chat" else responses


@cache
def _openai_client():
    from openai import AsyncOpenAI

    return AsyncOpenAI(api_key="none", base_url="http://127.0.0.1", max_retries=0, timeout=120)


def _aimux_stream(wire, url, arrivals):
    """Its Python API blocks, so each stream has a thread."""
    import aimux

    model = readers.aimux_model(wire, url)

    def read():
        deltas = []
        for part in aimux.stream_text(model, "Hello."):
            if "TextDelta" in part and part["TextDelta"]["delta"]:
                arrivals.append(monotonic())
                deltas.append(part["TextDelta"]["delta"])
        return "".join(deltas)

    return lambda: asyncio.get_running_loop().run_in_executor(_threads, read)


class _Discarding(asyncio.BufferedProtocol):
    """What any reader on asyncio pays: it is woken for each event, reads the socket, and looks at nothing."""

    buffer = memoryview(bytearray(65_536))

    def get_buffer(self, sizehint):
        return self.buffer

    def buffer_updated(self, size):
        if self.buffer[size - 5 : size] == b"0\r\n\r\n":
            self.ended.set()


async def floor(wire, origin, streams, count):
    loop, run, port = asyncio.get_running_loop(), f"paced-{streams}-floor{next(_runs)}", origin.split(":")[-1]
    connections = [await loop.create_connection(_Discarding, "127.0.0.1", port) for _ in range(streams)]
    for _ in ("to warm up", "to measure"):
        began = process_time()
        for number, (transport, reader) in enumerate(connections):
            reader.ended = asyncio.Event()
            transport.write(f"POST /{wire}/text/{count}/{run}/{number} HTTP/1.1\r\n\r\n".encode())
        for _, reader in connections:
            await reader.ended.wait()
        cpu = process_time() - began
    for transport, _ in connections:
        transport.close()
    return {"cpu": cpu * 1e6 / streams / count}


_threads = ThreadPoolExecutor(1000)
_stream = {"rxllm": _rxllm_stream, "openai": _openai_stream, "aimux": _aimux_stream}[LIBRARY]


async def paced(wire, origin, streams, count):
    """The CPU includes each request's own cost. A first short run opens the connections."""
    run, arrivals = f"paced-{streams}-{LIBRARY}{next(_runs)}", [[] for _ in range(streams)]
    url = f"{origin}/{wire}/text/{count}/{run}"
    reads = [_stream(wire, f"{url}/{number}", times) for number, times in enumerate(arrivals)]
    await asyncio.gather(*(read() for read in reads))
    for times in arrivals:
        times.clear()
    gc.collect()
    began = process_time()
    texts = await asyncio.gather(*(read() for read in reads))
    cpu = process_time() - began
    assert set(texts) == {bodies.expected("text", count)}, "wrong result"
    with urlopen(f"{origin}/writes/{run}") as response:
        writes = json.load(response)
    delays = [
        (arrived - written) * 1e3
        for number, times in enumerate(arrivals)
        for written, arrived in zip(writes[str(number)], times, strict=True)
    ]
    return {"cpu": cpu * 1e6 / len(delays), "median": median(delays), "p99": quantiles(delays, n=100)[-1]}


_readers = {}


async def burst(wire, origin, count, repeats):
    async def once():
        text = await read() if LIBRARY == "rxllm" else read()
        assert text == expected, "wrong result"

    url, expected = f"{origin}/{wire}/text/{count}/burst", bodies.expected("text", count)
    if not (read := _readers.get(url)):
        read = _readers[url] = getattr(readers, LIBRARY.replace("openai", "sdk"))(wire, "text", url)
        await once()
    began = process_time()
    for _ in range(repeats):
        await once()
    return {"cpu": (process_time() - began) * 1e3 / repeats}


async def write(path: str, content: str):
    return "Written."


async def history(wire, origin):
    await load_prices()  # or else its thread's CPU would count toward a step
    messages = [Message.user("Hello.")]
    for turn in range(300):
        call = ToolCall(f"call{turn:05}", "write", {"path": f"{turn}.md", "content": "word " * 200})
        messages += [Message.assistant(call), Message.tool(ToolResult(call.id, "write", "line " * 230))]
    model, starts = readers.model_at(wire, f"{origin}/{wire}/tool/10/burst"), []
    agent = pipelines.loop(
        model, messages, tools=[write], stop_when=pipelines.step_limit(12), allow_repeat=lambda call: True
    )
    async for event in agent:
        if event.type == "step.start":
            starts.append(process_time())
            sent = event.input
    assert len(starts) == 12, "wrong result"
    endpoint, memo, builds = default_models.resolve(model), HistoryMemo(), []
    for turns_left in reversed(range(10)):
        transcript, began = sent[: len(sent) - 2 * turns_left], process_time()
        post = await prepare(endpoint, transcript, {}, memo=memo)
        builds.append(process_time() - began)
    body = msgspec.json.decode(post.body)
    began = process_time()
    for _ in range(10):
        msgspec.json.encode(body)
    encode = (process_time() - began) / 10
    step = median(later - earlier for earlier, later in pairwise(starts[1:]))
    seconds = {
        "step": step,
        "build": median(builds),
        "encode": encode,
        "stall": await _longest_stall(wire, origin),
    }
    return {name: figure * 1e3 for name, figure in seconds.items()}


async def _longest_stall(wire, origin):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(1_000_000)
    messages = [Message.user("And this?", Image(data=picture, media_type="image/png")) for _ in range(100)]
    model = readers.model_at(wire, f"{origin}/{wire}/text/30/burst")
    asking = sources.chat(model, messages).pipe(
        ops.accumulate_cost(), ops.take_until_compaction(), sinks.result()
    )
    answer, longest = asyncio.ensure_future(asking), 0
    while not answer.done():
        before = monotonic()
        await asyncio.sleep(0.001)
        longest = max(longest, monotonic() - before)
    assert answer.result().status == "completed", answer.result().error
    return longest


_WORK = {work.__name__: work for work in (paced, floor, burst, history)}

if __name__ == "__main__":
    allow_many_files()
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            work, arguments = json.loads(line)
            figures = runner.run(_WORK[work](**arguments))
            print(json.dumps(figures), flush=True)
