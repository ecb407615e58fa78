"""Memory and open files under load. Each scenario runs in a fresh process, and prints JSON."""

import asyncio
import gc
import json
import sys
from urllib.request import urlopen

import psutil
from reactivex import operators as rx

from benchmarks import bodies
from benchmarks.readers import model_at, rxllm
from benchmarks.server import allow_many_files
from rxllm import sinks, sources


def footprint():
    gc.collect()
    return psutil.Process().memory_info().rss, psutil.Process().num_fds()


async def at_once(origin, streams):
    """The server holds every stream half-way until all of them are open."""
    url = f"{origin}/openai-chat/text/200"
    await rxllm("openai-chat", "text", f"{url}/burst")()
    before = peak = footprint()[0]
    read = rxllm("openai-chat", "text", f"{url}/gather-{streams}")
    texts = asyncio.gather(*(read() for _ in range(streams)))
    while not texts.done():
        peak = max(peak, psutil.Process().memory_info().rss)
        await asyncio.sleep(0)
    return {
        "right": texts.result().count(bodies.expected("text", 200)),
        "kB each": (peak - before) // streams // 1000,
    }


async def in_a_row(origin, requests):
    """Every third request is dropped in mid-stream."""
    whole = model_at("openai-chat", f"{origin}/openai-chat/text/30/burst")
    stalling = model_at("openai-chat", f"{origin}/openai-chat/text/30/stall")

    def connections():
        with urlopen(f"{origin}/connections") as response:
            return int(response.read())

    opened, right = connections(), 0
    for number in range(requests):
        if number == requests // 10:
            memory, files = footprint()
        if number % 3:
            right += (
                await sources.chat(whole, "Hello.").pipe(sinks.final_message())
            ).text == bodies.expected("text", 30)
        else:
            right += (
                await sources.chat(stalling, "Hello.").pipe(rx.take(5), sinks.result())
            ).status == "failed"
    await asyncio.sleep(0.1)
    after = footprint()
    growth = {"kB more": (after[0] - memory) // 1000, "files more": after[1] - files}
    return {"right": right, **growth, "connections": connections() - opened - 1}


if __name__ == "__main__":
    allow_many_files()
    scenario, origin, count = sys.argv[1:]
    print(json.dumps(asyncio.run({"at_once": at_once, "in_a_row": in_a_row}[scenario](origin, int(count)))))
