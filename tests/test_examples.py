"""The coding agent, as a process of its own that is typed at."""

import os
import runpy
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "coding_agent.py"


@contextmanager
def started(folder):
    with subprocess.Popen(
        [sys.executable, EXAMPLE, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as agent:
        try:
            yield agent
        finally:
            agent.kill()


def converse(agent, typed, until):
    agent.stdin.write(typed.encode())
    shown = b""
    while not shown.endswith(until.encode()):
        byte = agent.stdout.read(1)
        assert byte, shown.decode()
        shown += byte
    return shown.decode()


@pytest.mark.skipif(os.name != "posix", reason="It sends SIGINT.")
def test_it_is_steered_interrupted_restarted_and_approved(tmp_path):
    with started(tmp_path) as agent:
        # The second line steers it: the script starts over, and asks for the date again.
        assert converse(agent, "Write hello.py.\nMake it short.\n", "say why] ").count("<- today") == 2
        agent.send_signal(signal.SIGINT)
        assert (b"Traceback" in agent.stdout.read(), agent.wait()) == (False, 0)
    assert not (tmp_path / "hello.py").exists()
    with started(tmp_path) as agent:
        assert converse(agent, "", "say why] ").startswith("Allow write {'path': 'hello.py'")
        converse(agent, "y\n", "Finished. It looks right.")
        converse(agent, "", "\n> ")
        traced = agent.communicate()[0].decode()
    assert (tmp_path / "hello.py").read_text().startswith("print('Hello, 20")
    assert all(name in traced for name in ("invoke_agent review", "execute_tool read", "execute_tool write"))


@pytest.mark.parametrize("path", ["../other", "{outside}", "link/file", ".agent.db", "src/../.git/config"])
def test_it_keeps_to_its_folder(tmp_path, path):
    inside, folder = runpy.run_path(str(EXAMPLE))["inside"], tmp_path.resolve() / "work"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path)
    assert inside(folder, "src/a.py") == folder / "src" / "a.py"
    with pytest.raises(ValueError, match="outside the folder"):
        inside(folder, path.format(outside=tmp_path / "other"))
