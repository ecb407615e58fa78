from math import nan

import pytest

from rxllm import MemoryStore, MisuseError, RedisStore, Timeouts, sinks, sources, tool
from rxllm import operators as ops

DURATIONS = {
    "Timeouts.connect": lambda seconds: Timeouts(connect=seconds),
    "Timeouts.total": lambda seconds: Timeouts(total=seconds),
    "timeout": lambda seconds: ops.timeout(silence=seconds),
    "retry.delay": lambda seconds: ops.retry(delay=seconds),
    "retry.max_delay": lambda seconds: ops.retry(max_delay=seconds),
    "smooth": lambda seconds: ops.smooth(delay=seconds),
    "coalesce": ops.coalesce,
    "grace": lambda seconds: ops.run_tools([], grace=seconds),
    "tool_timeout": lambda seconds: ops.run_tools([], tool_timeout=seconds),
    "tool": lambda seconds: tool(lambda: None, name="f", timeout=seconds),
    "hedge": lambda seconds: sources.hedge(sources.chat(sources.fake("a"), "b"), delay=seconds),
    "fake": lambda seconds: sources.fake("a", delay=seconds),
    "from_store": lambda seconds: sources.from_store(MemoryStore(), "a", wait=seconds),
    "serve": lambda seconds: sinks.serve(heartbeat=seconds),
    "MemoryStore": lambda seconds: MemoryStore(expiry=seconds),
    "RedisStore": lambda seconds: RedisStore("redis://127.0.0.1:9", lease=seconds),
}


@pytest.mark.parametrize("seconds", [nan, -1, "5"])
@pytest.mark.parametrize("name", DURATIONS)
def test_a_duration_is_a_number_that_is_not_negative(name, seconds):
    DURATIONS[name](1)
    with pytest.raises(MisuseError, match="number of seconds"):
        DURATIONS[name](seconds)
