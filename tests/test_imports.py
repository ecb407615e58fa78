"""Names are imported on first use, so each case runs in an interpreter that has used no other."""

import subprocess
import sys
from textwrap import dedent

import pytest

from rxllm.runtime.naming import SPEC_OPTIONS
from tests.support.examples import public_objects


def printed_by(code):
    run = subprocess.run([sys.executable, "-c", dedent(code)], capture_output=True, text=True, timeout=60)
    assert not run.stderr
    return run.stdout.strip()


def test_a_request_loads_no_feature_that_it_does_not_use():
    code = """
        import sys
        from rxllm import operators as ops, pipelines, sinks, sources
        sources.chat, ops.accumulate_cost, sinks.final_message, pipelines.complete
        unused = "pipelines.specs pipelines.agent stores web operators.redact render.terminal".split()
        print([name for name in unused if f"rxllm.{name}" in sys.modules])
    """
    assert printed_by(code) == "[]"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import rxllm.sinks.result; print(type(rxllm.sinks.result).__name__)", "function"),
        ("import rxllm; print(rxllm.normalize([{'role': 'user', 'content': 'Hi'}])[0].text)", "Hi"),
        ("import rxllm; print('Hi' in rxllm.Message.user('Hi')._repr_html_())", "True"),
    ],
)
def test_nothing_depends_on_what_was_used_before(code, expected):
    assert printed_by(code) == expected


def test_specs_know_every_built_in():
    assert list(public_objects())  # imports them all
    code = """
        from rxllm.pipelines import Pipeline
        from rxllm.runtime.naming import SPEC_OPTIONS
        print(*sorted(function.__name__ for function in SPEC_OPTIONS))
    """
    assert printed_by(code).split() == sorted(function.__name__ for function in SPEC_OPTIONS)


def test_the_first_use_can_come_after_the_main_thread_has_ended():
    code = """
        import threading, rxllm
        def later():
            threading.main_thread().join()
            print(rxllm.pipelines.complete(rxllm.sources.fake("Noon."), "Tide?").run().text)
        threading.Thread(target=later).start()
    """
    assert printed_by(code) == "Noon."


def test_no_package_that_loads_late_imports_its_own_modules():
    """Python raises a deadlock error if one thread imports such a package as another imports its module."""
    code = """
        import importlib, pathlib, sys, rxllm
        root, at_first = pathlib.Path(rxllm.__file__).parent, set(sys.modules)
        for file in root.glob("*/**/__init__.py"):
            package = ".".join(file.relative_to(root.parent).parent.parts)
            if package != "rxllm.cli":  # only the command imports it
                importlib.import_module(package)
            late = {name for name in sys.modules if name.startswith("rxllm.")} - at_first
            if any(name.startswith(f"{package}.") for name in late):
                print(package)
            for name in late:
                del sys.modules[name]
    """
    assert printed_by(code) == ""


def test_the_first_request_has_little_left_to_import_on_the_event_loop():
    code = """
        import sys, rxllm
        at_first = set(sys.modules)
        rxllm.sources.chat, rxllm.sinks.result, rxllm.pipelines.complete, rxllm.wires.get_wire("openai-chat")
        print(len(sys.modules.keys() - at_first))
    """
    assert int(printed_by(code)) < 60
