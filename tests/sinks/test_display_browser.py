"""The display in JupyterLab and Notebook 7, used as a person would while the answer streams."""

import os
import shutil

import nbformat
import pytest

playwright = pytest.importorskip("playwright.sync_api")
pytest.importorskip("jupyterlab")
pytest.importorskip("notebook")

from tests.sinks.jupyter import OpenNotebook, jupyter_server, write_notebook  # noqa: E402

# An agent that thinks, gets a long result and a picture from a tool, and then talks until it is stopped.
AGENT = r"""
import io, numpy, matplotlib.image
from rxllm import Image, Reasoning, pipelines, sinks, sources
def look():
    matplotlib.image.imsave(png := io.BytesIO(), numpy.random.default_rng(0).random((700, 700, 3)))
    return ["line\n" * 100, Image(png.getvalue(), "image/png")]
text = "It is $x^2$ at $5.\n\n$$\\href{https://example.com}{y}$$\n\n"
text += "".join(f"Count {n}.\n\n" for n in range(2000))
model = sources.fake([Reasoning("A private thought."), sources.fake_call("look")], text, delay=0.02)
await pipelines.loop(model, "Go.", tools=[look]).pipe(sinks.display())
"""
SILENT = """
from rxllm import sinks, sources
print("Asking.")
await sources.chat(sources.fake("Late.", delay=600), "Hi").pipe(sinks.final_message())
"""


@pytest.fixture(scope="module")
def open_notebook(tmp_path_factory):
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    home = tmp_path_factory.mktemp("jupyter")
    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with jupyter_server(home) as origin, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=flags)

        def open_notebook(route, name, *cells):
            for context in browser.contexts:
                context.close()
            return OpenNotebook(browser, origin, route, write_notebook(home / f"{name}.ipynb", *cells))

        yield open_notebook


@pytest.mark.parametrize("route", ["lab/tree", "notebooks"])
def test_an_answer_can_be_read_while_it_streams_and_after_stop_and_saving(open_notebook, route):
    notebook = open_notebook(route, f"live-{route[:3]}", AGENT, SILENT)
    page, output = notebook.page, notebook.run(0)

    def count(number):
        # A paragraph that is moving to another output is in both for a moment.
        return output.get_by_text(f"Count {number}.", exact=True).first

    count(60).wait_for(state="attached")  # by now Notebook 7 has put the output in a box that scrolls
    output.get_by_text("Reasoning · 3 words").click()
    result = output.locator("div[style*='overflow:auto']", has_text="line")
    result.evaluate("box => box.scrollTop = 300")
    count(0).scroll_into_view_if_needed()
    count(0).select_text()
    scrolled_to = count(0).bounding_box()["y"]
    count(int(output.inner_text().count("Count")) + 15).wait_for(state="attached")
    assert page.evaluate("getSelection().toString()").strip() == "Count 0."
    assert count(0).bounding_box()["y"] == pytest.approx(scrolled_to, abs=1)

    notebook.stop()
    error = output.locator("[data-mime-type='application/vnd.jupyter.stderr']")
    playwright.expect(error).to_have_text(
        "Stopped. The whole conversation is in the variable rxllm_transcript.", timeout=10_000
    )
    assert output.locator("details").evaluate("fold => fold.open")
    assert result.evaluate("box => box.scrollTop") == 300
    assert output.locator("img").evaluate("image => image.naturalWidth") == 700
    assert output.locator("math msup").count() == 1
    assert output.locator("a, mjx-container").count() == 0
    counts = output.inner_text().count("Count")

    silent = notebook.run(1)
    silent.get_by_text("Asking.").wait_for()
    notebook.stop()
    silent.get_by_text("Stopped.").wait_for(timeout=10_000)
    notebook.save()
    assert notebook.outside == []

    # A copy has no signature, so it opens untrusted, and Jupyter strips its MathML.
    saved = nbformat.read(notebook.path, as_version=4).cells[0]
    saved.metadata.pop("trusted", None)
    output = open_notebook(route, f"saved-{route[:3]}", saved).cells.locator(".jp-OutputArea")
    output.get_by_text("Stopped.").wait_for(state="attached")
    assert (output.locator("math").count(), output.inner_text().count("Count")) == (0, counts)
    source = output.get_by_text("$x^2$", exact=True)
    assert source.bounding_box()["height"] > 10
    assert source.evaluate("code => getComputedStyle(code.parentElement).fontSize") == "0px"
