"""What needs a fresh process to measure: memory under load, and imports."""

import json
import os
import statistics
import subprocess
import sys

import pytest


def output_of(*arguments):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, check=True, timeout=300
    ).stdout


@pytest.mark.parametrize(("scenario", "count"), [("at_once", 1000), ("at_once", 5000), ("in_a_row", 10_000)])
def test_load(origin, note, scenario, count):
    figures = json.loads(output_of("-m", "benchmarks.load", scenario, origin, str(count)))
    note(f"{count:,} {scenario.replace('_', ' ')}: {figures}")
    assert figures["right"] == count


IMPORTS = {
    "openai": "from openai import OpenAI",
    "rxllm": "from rxllm import TextEventTarget, operators, sinks, sources",
    "with prices": "import rxllm.catalog.prices; rxllm.catalog.prices.load()",
}


def test_imports(note):
    seconds = {name: [] for name in IMPORTS}
    for _ in range(7):
        for name, statement in IMPORTS.items():
            timed = f"from time import process_time as now; began = now(); {statement}; print(now() - began)"
            seconds[name].append(float(output_of("-c", timed)))
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    note(
        "import [ms]: "
        + " | ".join(f"{name} {s * 1e3:.0f} (x{s / medians['openai']:.2f})" for name, s in medians.items())
    )
