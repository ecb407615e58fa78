"""Prints the table that docs/performance.md leads with: `python -m benchmarks.production`.

Each library runs in a process of its own, beside a server in another. They take turns, round after round,
so that a busy machine slows them alike. A figure is the median of the rounds, and every result is checked.
"""

import argparse
import json
import os
import ssl
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import trustme

from benchmarks import bodies

AIMUX_WIRES = ("openai-chat", "anthropic", "gemini", "bedrock", "cohere")
OPENAI_WIRES = ("openai-chat", "openai-responses")
HEADLINE = "openai-chat"

COLD_START = {
    "rxllm": """
from rxllm import Model, TextEventTarget, operators as ops, sinks, sources
target = TextEventTarget()
target.on("text.delta", lambda event: first_token())
model = Model(provider="openai", id="gpt-4o-mini", wire="openai-chat", base_url=url, api_key="none")
sources.chat(model, "Hello.").pipe(
    ops.accumulate_cost(), ops.take_until_compaction(), ops.with_event_target(target), sinks.final_message()
).run()
""",
    "openai": """
from openai import OpenAI
client, prompt = OpenAI(api_key="none", base_url=url), [{"role": "user", "content": "Hello."}]
with client.chat.completions.stream(model="gpt-4o-mini", messages=prompt) as stream:
    for event in stream:
        if event.type == "content.delta" and event.delta:
            first_token()
""",
}
STOPWATCH = """
import os, sys, time
url, began = sys.argv[1], time.perf_counter()
def first_token():
    print((time.perf_counter() - began) * 1e3, flush=True)
    os._exit(0)
"""


class Bench:
    def __init__(self, stack, options):
        self._stack, self.options = stack, options
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        # With the system's certificates, so that a cold start pays for reading them.
        system = ssl.get_default_verify_paths().cafile
        (folder / "ca.pem").write_bytes(
            authority.cert_pem.bytes() + (Path(system).read_bytes() if system else b"")
        )
        self._environment = os.environ | {
            "SSL_CERT_FILE": str(folder / "ca.pem"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYTHONDONTWRITEBYTECODE": "",  # an installed package has its bytecode
        }
        plain, tls = self._start("benchmarks.server", str(folder / "server.pem")).stdout.readline().split()
        self.origins = {"plain": f"http://127.0.0.1:{plain}", "TLS": f"https://127.0.0.1:{tls}"}
        self._clients = {name: self._start("benchmarks.client", name) for name in options.libraries}

    def _start(self, module, *arguments):
        command, pipe = [sys.executable, "-m", module, *arguments], subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=self._environment)
        return self._stack.enter_context(process)

    def ask(self, library, work, **arguments):
        client = self._clients[library]
        print(json.dumps([work, arguments]), file=client.stdin, flush=True)
        return json.loads(client.stdout.readline())

    def compare(self, libraries, rounds, work, **arguments):
        """For each library, the median of each figure."""
        results = {name: [] for name in libraries if name in self._clients}
        for _ in range(rounds):
            for name, each in results.items():
                each.append(self.ask(name, work, **arguments))
        return {
            name: {key: median(r[key] for r in each) for key in each[0]} for name, each in results.items()
        }

    def cold_start(self, library):
        url = f"{self.origins['TLS']}/{HEADLINE}/text/30/burst"
        command = [sys.executable, "-c", STOPWATCH + COLD_START[library], url]
        return float(subprocess.check_output(command, env=self._environment, timeout=60))


def readers_of(wire, link="plain"):
    """aimux does not connect to the TLS server, whose certificate is trusted through SSL_CERT_FILE."""
    has_aimux = wire in AIMUX_WIRES and link == "plain"
    return ["rxllm", *["aimux"] * has_aimux, *["openai"] * (wire in OPENAI_WIRES)]


def table(title, *columns):
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n| --- |{' --: |' * (len(columns) - 1)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def cpu_cells(figures, digits=1):
    ours = figures["rxllm"]["cpu"]
    return [f"{ours:.{digits}f}"] + [
        f"{figures[peer]['cpu']:.{digits}f} (×{figures[peer]['cpu'] / ours:.2f})" if peer in figures else ""  # noqa: RUF001
        for peer in ("aimux", "openai")
    ]


def paced(bench):
    libraries = ("rxllm", "aimux", "openai")
    title = "Streams at 50 events a second: CPU in µs an event, then latency in ms (median / 99th percentile)"
    table(title, "Work", *libraries, *libraries)
    for wire in bench.options.wires:
        for streams, count in ((200, 100), (1000, 40)):
            for link, origin in bench.origins.items():
                readers, rounds = readers_of(wire, link), bench.options.rounds
                if not bench.options.thorough:
                    rounds = 3 * rounds if (wire, streams) == (HEADLINE, 200) else 1
                    if wire != HEADLINE and streams > 200:  # there the peers fall many seconds behind
                        readers = ["rxllm"]
                work = {"wire": wire, "origin": origin, "streams": streams, "count": count}
                figures = bench.compare(readers, rounds, "paced", **work)
                latencies = [
                    "{median:.1f} / {p99:.1f}".format(**figures[name]) if name in figures else ""
                    for name in libraries
                ]
                row(f"{wire}, {streams:,} of {count} events, {link}", *cpu_cells(figures), *latencies)


def floor(bench):
    table("The same 200 streams, read by asyncio and thrown away: CPU in µs an event", "Wire", "asyncio")
    work = {"wire": HEADLINE, "origin": bench.origins["plain"], "streams": 200, "count": 100}
    row(HEADLINE, f"{bench.compare(['rxllm'], bench.options.rounds, 'floor', **work)['rxllm']['cpu']:.1f}")


def short(bench):
    table("A reply of 30 events: CPU in ms", "Wire", "rxllm", "aimux", "openai")
    for wire in bench.options.wires:
        work = {"wire": wire, "origin": bench.origins["plain"], "count": 30, "repeats": 50}
        row(wire, *cpu_cells(bench.compare(readers_of(wire), 3 * bench.options.rounds, "burst", **work), 2))


def burst(bench):
    table("5,000 events in a burst: CPU in ms", "Wire", "rxllm", "aimux", "openai")
    for wire in bench.options.wires:
        work = {"wire": wire, "origin": bench.origins["plain"], "count": 5000, "repeats": 1}
        row(wire, *cpu_cells(bench.compare(readers_of(wire), 5 * bench.options.rounds, "burst", **work)))


def history(bench):
    title = "A loop's step after 300 tool turns (700 kB), and the longest stall of the event loop: ms"
    table(title, "Wire", "Whole step", "Building the request", "Bare encode", "Stall with 100 images of 1 MB")
    for wire in bench.options.wires:
        figures = bench.ask("rxllm", "history", wire=wire, origin=bench.origins["plain"])
        row(wire, *(f"{figures[key]:.2f}" for key in ("step", "build", "encode", "stall")))


def cold(bench):
    table(
        "From a cold start to the first token, over TLS: wall time in ms", "Wire", "rxllm", "aimux", "openai"
    )
    runs = [{name: bench.cold_start(name) for name in COLD_START} for _ in range(5 * bench.options.rounds)]
    row(HEADLINE, *cpu_cells({name: {"cpu": median(run[name] for run in runs)} for name in COLD_START}, 0))


PARTS = {part.__name__: part for part in (paced, floor, short, burst, history, cold)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--wires", nargs="+", choices=bodies.MODELS, default=list(bodies.MODELS))
    parser.add_argument("--libraries", nargs="+", default=["rxllm", "aimux", "openai"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--thorough", action="store_true", help="every round and peer for every paced row")
    with ExitStack() as running:
        bench = Bench(running, parser.parse_args())
        for name in bench.options.parts:
            PARTS[name](bench)
