"""Real inference servers, started on loopback for the session. `setup.sh` installs them."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

HERE = Path(__file__).parent
LIVE = Path(os.environ.get("RXLLM_LIVE_DIR") or HERE.parents[1] / ".cache/live").resolve()


def required(path):
    if not Path(path).exists():
        pytest.skip(f"{path} is missing: see tests/live/setup.sh")
    return str(path)


def program(folder, name):
    return (
        shutil.which(name, path=LIVE / folder / "bin")
        or shutil.which(name)
        or required(LIVE / folder / "bin" / name)
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, ready_url, log, env=None):
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env) as process,
    ):
        try:
            deadline = time.monotonic() + 60
            while not is_ready(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-2000:]}")
                time.sleep(0.1)
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    port = free_port()
    command = [
        program("llama", "llama-server"),
        *("--model", required(LIVE / "smol.gguf")),
        *("--chat-template-file", str(HERE / "tools.jinja")),
        *f"--alias smol --host 127.0.0.1 --port {port} --offline --no-ui".split(),
        *("--ctx-size", "2048", "--parallel", "1", "--threads", "1", "--cache-ram", "0"),
        *("--reasoning", "off", "--reasoning-budget", "12"),
    ]
    url = f"http://127.0.0.1:{port}"
    with serving(command, f"{url}/health", tmp_path_factory.mktemp("llama") / "log"):
        yield f"{url}/v1"


@pytest.fixture(scope="session")
def ollama_url(tmp_path_factory):
    ollama, weights = program("ollama", "ollama"), required(LIVE / "smol.gguf")
    home, host = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    (home / "Modelfile").write_text(f"FROM {weights}\n{(HERE / 'Modelfile').read_text()}")
    with serving([ollama, "serve"], f"http://{host}/api/version", home / "log", env):
        subprocess.run([ollama, "create", "smol"], cwd=home, env=env, check=True, capture_output=True)
        yield f"http://{host}"
    shutil.rmtree(home)  # it holds a copy of the weights
