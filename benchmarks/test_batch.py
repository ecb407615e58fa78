"""The CPU of each prompt in a large batch, and the longest that the batch holds the event loop."""

import asyncio
import gc
import time

import pytest

from rxllm import Budget, pipelines, sources

PROMPTS = 100_000


def slowly():
    for _ in range(5):
        time.sleep(0.2)
        yield "Hello."


def cases(folder):
    """For each: the prompts, the options, and the status of every result."""
    many = ["Hello."] * PROMPTS
    return {
        "answered": (many, {}, "completed"),
        "from an iterator": (iter(many), {}, "completed"),
        "cached": (many, {"cache": folder}, "completed"),
        "refused by a budget": (many, {"budget": Budget(tokens=0)}, "cancelled"),
        "invalid": ([None] * PROMPTS, {"concurrency": PROMPTS}, "failed"),
        "from a slow iterator": (slowly(), {}, "completed"),
    }


class Turns:
    """The longest turn of the loop in CPU time, with Python's garbage collections counted apart."""

    def __init__(self):
        self.longest = self.longest_collection = self.collecting = 0

    def on_collection(self, phase, _):
        if phase == "start":
            self._began = time.thread_time()
        else:
            spent = time.thread_time() - self._began
            self.collecting += spent
            self.longest_collection = max(self.longest_collection, spent)

    async def watch(self, task, clock):
        gc.callbacks.append(self.on_collection)
        while not task.done():
            before = clock() - self.collecting
            await asyncio.sleep(0.001)
            self.longest = max(self.longest, clock() - self.collecting - before)
        gc.callbacks.remove(self.on_collection)


def full_collection():
    """The CPU time of a collection that finds nothing to free."""
    gc.collect()
    began = time.thread_time()
    gc.collect()
    return time.thread_time() - began


@pytest.mark.parametrize("case", cases(None))
def test_a_large_batch(runner, note, tmp_path, case):
    model, turns = sources.fake("Yes, it is."), Turns()
    prompts, options, status = cases(tmp_path)[case]
    is_slow = case == "from a slow iterator"

    async def warm_up():
        """Fills the cache, and loads the prices and the bar."""
        await pipelines.batch(model, ["Hello."], cache=tmp_path, progress=True)

    async def run():
        task = asyncio.ensure_future(pipelines.batch(model, prompts, progress=True, **options))
        await turns.watch(task, time.monotonic if is_slow else time.thread_time)  # a sleep takes no CPU
        return await task

    runner.run(warm_up())
    before = full_collection()
    began = time.process_time()
    results = runner.run(run())
    each = (time.process_time() - began) / len(results)
    assert (len(results), {end.status for end in results}) == (5 if is_slow else PROMPTS, {status})
    note(
        f"batch, {case}: {each * 1e6:,.0f} µs a prompt, longest turn {turns.longest * 1e3:.0f} ms, "
        f"longest garbage collection {turns.longest_collection * 1e3:.0f} ms "
        f"(a full one takes {before * 1e3:.0f} ms before the batch, {full_collection() * 1e3:.0f} ms after)"
    )
