"""`rxllm serve` and LiteLLM's proxy, each in front of 200 streams of 50 events a second.

LiteLLM needs an environment of its own. Set LITELLM to the path of its `litellm` command.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from statistics import median, quantiles
from urllib.request import urlopen

import psutil
import pytest

from benchmarks import bodies

STREAMS, EVENTS, ROUNDS = 200, 100, 5
KEY = f"sk-{os.urandom(32).hex()}"  # LiteLLM demands one, so both proxies check it
MODEL = bodies.MODELS["openai-chat"][1]
# LiteLLM would otherwise download each of these when it starts.
_LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


class Reader(asyncio.Protocol):
    """Only notes when bytes arrive, so that the client takes little of the machine."""

    def __init__(self):
        self.reads = []

    def data_received(self, data):
        self.reads.append((time.monotonic(), data))
        if data.endswith(b"0\r\n\r\n") or not self.reads[0][1].startswith(b"HTTP/1.1 200"):
            self.ended.set()

    def deltas(self):
        """Each delta, with the time at which it arrived."""
        rest = b""
        for arrived, data in self.reads:
            *lines, rest = (rest + data).split(b"\n")
            chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
            texts = [choice["delta"].get("content") for chunk in chunks for choice in chunk["choices"]]
            yield from ((arrived, text) for text in texts if text)


async def load(port, path):
    async def one(number):
        transport, reader = await asyncio.get_running_loop().create_connection(Reader, "127.0.0.1", port)
        asked = {"model": "front", "stream": True, "messages": [{"role": "user", "content": str(number)}]}
        body, reader.ended = json.dumps(asked), asyncio.Event()
        head = f"POST {path}/chat/completions HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json"
        head += f"\r\nauthorization: Bearer {KEY}"
        transport.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        await reader.ended.wait()
        transport.close()
        return reader

    async with asyncio.timeout(90):
        return await asyncio.gather(*map(one, range(STREAMS)))


def upstream(name):
    return f"/openai-chat/text/{EVENTS}/paced-{STREAMS}-{name}/by-prompt"


def measured(origin, name, port, path, process=None):
    """CPU in µs an event, with each request's own cost, and latencies in ms."""

    def cpu():
        family = [process, *process.children(recursive=True)] if process else []
        return sum(sum(each.cpu_times()[:2]) for each in family)

    began = cpu()
    streams = [list(reader.deltas()) for reader in asyncio.run(load(port, path))]
    time.sleep(1)  # for what a proxy does after its answers, such as logging
    spent = cpu() - began
    assert {"".join(text for _, text in deltas) for deltas in streams} == {bodies.expected("text", EVENTS)}
    with urlopen(f"{origin}/writes/paced-{STREAMS}-{name}") as response:
        writes = json.load(response)
    delays = [
        (arrived - written) * 1e3
        for number, deltas in enumerate(streams)
        for written, (arrived, _) in zip(writes[str(number)], deltas, strict=True)
    ]
    return spent * 1e6 / len(delays), median(delays), quantiles(delays, n=100)[-1]


@contextmanager
def proxy(command, **environment):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    environment |= {"PATH": os.environ["PATH"], "NO_PROXY": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 180
            while not is_open(port):
                assert process.poll() is None and time.monotonic() < deadline, "the proxy did not start"
                time.sleep(0.2)
            yield port, "/v1", psutil.Process(process.pid)
        finally:
            process.kill()


def is_open(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def rxllm_serve(url, folder):
    # "openai/" would speak the Responses API, and both proxies are to speak Chat Completions.
    (spec := folder / "front.toml").write_text(f'source.chat.model = "vllm/{MODEL}"')
    return proxy([sys.executable, "-m", "rxllm", "serve", spec], VLLM_BASE_URL=url, RXLLM_SERVE_KEY=KEY)


def litellm(url, folder):
    model = {"model": f"openai/{MODEL}", "api_base": url, "api_key": "none"}
    settings = {"model_list": [{"model_name": "front", "litellm_params": model}]}
    (config := folder / "litellm.yaml").write_text(json.dumps(settings))
    command = [os.environ["LITELLM"], "--config", config, "--telemetry", "False"]
    return proxy(command, LITELLM_MASTER_KEY=KEY, **{f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL})


def test_serving(origin, tmp_path, note):
    """The proxies take turns, so that a busy machine slows them alike. Each figure is a median."""
    with ExitStack() as stack:
        ways = {"direct": (int(origin.rpartition(":")[2]), upstream("direct"))}
        for start in [rxllm_serve, litellm] if os.environ.get("LITELLM") else [rxllm_serve]:
            ways[start.__name__] = stack.enter_context(start(origin + upstream(start.__name__), tmp_path))
        for port, path, *_ in ways.values():
            asyncio.run(load(port, path))  # the first answers are short, and only warm up
        time.sleep(1)
        rounds = [{name: measured(origin, name, *way) for name, way in ways.items()} for _ in range(ROUNDS)]
    for name in ways:
        cpu, latency, p99 = map(median, zip(*(each[name] for each in rounds), strict=True))
        note(f"serving, {name}: {cpu:.1f} µs/event, latency {latency:.2f} ms, 99th percentile {p99:.1f} ms")
    if "litellm" not in ways:
        pytest.skip("set LITELLM to compare with LiteLLM's proxy")
    ratios = sorted(each["litellm"][0] / each["rxllm_serve"][0] for each in rounds)
    note(f"serving: 1/{median(ratios):.1f} of LiteLLM's CPU (1/{ratios[0]:.1f} to 1/{ratios[-1]:.1f})")
