"""A real Jupyter server on loopback, and its notebooks in Chromium."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
TOKEN = "for-this-test"
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@contextmanager
def jupyter_server(home):
    """Serves the folder `home`, as JupyterLab under /lab and as Notebook 7 under /notebooks."""
    for name, values in _SETTINGS.items():
        path = home / "settings" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(home / name) for name in folders}
    environment |= {"JUPYTERLAB_SETTINGS_DIR": str(home / "settings"), "PYTHONPATH": str(ROOT)}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *(f"--port={port}", "--ServerApp.port_retries=0", f"--IdentityProvider.token={TOKEN}"),
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with (
        open(home / "server.log", "w") as log,
        subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            _wait_for_port(port, server)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _wait_for_port(port, server):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise AssertionError("Jupyter did not start. See server.log.")


class OpenNotebook:
    """A notebook in a browser's page. `outside` lists what the page tried to fetch from anywhere else."""

    def __init__(self, browser, origin, route, path):
        self.page = browser.new_page(viewport={"width": 1200, "height": 1100})
        self.page.set_default_timeout(40_000)
        self.path, self.outside = path, []
        self.page.route(lambda url: not url.startswith(origin), self._refuse)
        self.page.goto(f"{origin}/{route}/{path.name}?token={TOKEN}&reset")
        self.cells = self.page.locator(".jp-Notebook:visible .jp-CodeCell")

    def _refuse(self, route):
        self.outside.append(route.request.url)
        route.abort()

    def run(self, number):
        """Starts a cell, and gives its output area."""
        self.page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for(state="attached")
        cell = self.cells.nth(number)
        cell.locator(".cm-content").click()
        for _ in range(60):  # the keys do nothing until the kernel has started
            self.page.keyboard.press("Control+Enter")
            with suppress(AssertionError):
                expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"[*\d]"), timeout=700)
                return cell.locator(".jp-OutputArea")
        raise AssertionError("The kernel did not start.")

    def save(self):
        with self.page.expect_response(lambda reply: reply.request.method == "PUT" and ".ipynb" in reply.url):
            self.page.locator("[data-command='docmanager:save']:visible").first.click()

    def stop(self):
        self.page.locator("[data-command='notebook:interrupt-kernel']:visible").first.click()


def write_notebook(path, *cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
    return path
