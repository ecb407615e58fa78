"""Measures process CPU, checks every result, and prints each group's figures as ratios to its first."""

import asyncio
import inspect
import os
import subprocess
import sys
import time
from collections import defaultdict

import pytest

_figures = defaultdict(dict)
_notes = []


@pytest.fixture(scope="session")
def origin():
    os.environ["NO_PROXY"] = "127.0.0.1"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    command = [sys.executable, "-m", "benchmarks.server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


@pytest.fixture(scope="session")
def runner():
    with asyncio.Runner() as running:
        yield running


@pytest.fixture
def measure(benchmark, runner):
    """Records the median CPU of `work`, which is sync or async, after one run to warm up."""

    def measure(row, column, work, expected, events=None, repeats=1, seconds=0.6):
        async def awaited():
            return [await work() for _ in range(repeats)]

        def run():
            is_async = inspect.iscoroutinefunction(work)
            results = (
                runner.get_loop().run_until_complete(awaited())
                if is_async
                else [work() for _ in range(repeats)]
            )
            checks.append(results)

        checks = []
        run()
        started = time.monotonic()
        run()
        rounds = min(max(int(seconds / (time.monotonic() - started)), 3), 25)
        benchmark.group = row
        benchmark.pedantic(run, rounds=rounds)
        assert all(result == expected for results in checks for result in results), "wrong result"
        cpu = benchmark.stats.stats.median / repeats
        _figures[row][column] = (cpu * 1e6 / events, "µs/event") if events else (cpu * 1e3, "ms")

    return measure


@pytest.fixture
def note():
    return _notes.append


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("CPU, and its ratio to the first of the row")
    for row, columns in _figures.items():
        first, unit = next(iter(columns.values()))
        cells = [f"{name} {figure:.2f} (x{figure / first:.2f})" for name, (figure, _) in columns.items()]
        terminalreporter.line(f"{row} [{unit}]: {' | '.join(cells)}")
    for line in _notes:
        terminalreporter.line(line)
