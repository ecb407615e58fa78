import runpy
from pathlib import Path

from tests.web.support import browser, hosting  # noqa: F401

EXAMPLE = Path(__file__).parents[2] / "examples/chat/app.py"


def test_the_chat_example(browser, monkeypatch):  # noqa: F811
    monkeypatch.delenv("MODEL", raising=False)
    with hosting(runpy.run_path(EXAMPLE)["app"]) as url, browser.new_page(timezone_id="Europe/Oslo") as page:

        def say(text):
            page.fill("#text", text)
            page.click("#send")

        def hears(text):
            page.locator("article.assistant").last.get_by_text(text, exact=True).wait_for()
            page.wait_for_selector("#send:enabled")

        page.goto(url)
        say("How is the weather?")
        hears("It is sunny in Oslo.")
        say("Which zone am I in?")
        hears("Your zone is Europe/Oslo.")
        for button, answer in (("Deny", "The call was denied."), ("Approve", "Order 12 is refunded.")):
            say("I want a refund.")
            page.get_by_role("button", name=button).click()
            hears(answer)
        page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": b"png"})
        say("Look.")
        hears("I have your image.")
        say("<img src=x>")
        hears("You said: <img src=x>")
        assert (page.locator("img").count(), page.locator("article").count()) == (0, 12)
        assert page.text_content("#error") == ""
