"""Fixtures for the stores. A test module that takes any of them also takes `redis_server`."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import redis

from rxllm.stores.memory import MemoryStore
from rxllm.stores.redis import RedisStore
from rxllm.stores.sqlite import SqliteStore


class RedisServer:
    def __init__(self, folder):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url, self._folder = f"redis://127.0.0.1:{self.port}", folder

    def __enter__(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", self._folder]
        self._process = subprocess.Popen(["redis-server", *options], stdout=subprocess.PIPE, text=True)
        assert any("Ready to accept" in line for line in self._process.stdout)
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path) as running:
        yield running


@pytest.fixture
def admin(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "memory":
        return MemoryStore()
    if request.param == "sqlite":
        return SqliteStore(tmp_path / "store.db")
    # With so long a lease, a reader that missed a write and waited for its next poll would time the test out.
    return RedisStore(request.getfixturevalue("redis_server").url, lease=900)


@pytest.fixture(params=["sqlite", "redis"])
def address(request, tmp_path):
    """Names a store that several processes can open with `open_store`."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("redis_server").url


def open_store(address):
    return RedisStore(address, lease=900) if address.startswith("redis://") else SqliteStore(address)


@contextmanager
def worker(program, *arguments):
    """A Python process with pipes to its input and output. It is killed at the end."""
    command, pipe = [sys.executable, "-c", program, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, cwd=Path(__file__).parents[2]
    ) as process:
        try:
            yield process
        finally:
            process.kill()
