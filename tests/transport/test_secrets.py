import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import sinks, sources
from rxllm.protocol.transport import Post
from rxllm.transport.secrets import Secrets
from tests.support.bodies import error
from tests.support.server import Answer

KEY = "sk-sk-0123456789"


def secrets(*keys, url="http://127.0.0.1/", **headers):
    return Secrets(keys, Post(url, headers, b"", "openai-chat"), None)


@given(st.lists(st.sampled_from([KEY, "sk-", "s", "sk-sk-0", " "])), st.integers(1, 20))
def test_a_key_is_found_wherever_the_reads_fall(pieces, size):
    body, scrubber = "".join(pieces).encode(), secrets(KEY)
    scrubbed = b"".join(scrubber.feed(body[at : at + size]) for at in range(0, len(body), size))
    assert scrubbed + scrubber.feed(b".") + scrubber.flush() == body.replace(KEY.encode(), b"[key]") + b"."


@pytest.mark.parametrize(("body", "kept"), [(b"Bad sk-sk-01234", b"Bad [key]"), (b"Bad ideas", b"Bad ideas")])
def test_a_body_that_is_cut_inside_a_key_keeps_little_of_it(body, kept):
    scrubber = secrets(KEY)
    assert scrubber.feed(body) + scrubber.flush() == kept


def test_secrets_are_found_in_headers_and_in_the_url():
    url = "http://me:hunter2hunter2@127.0.0.1/chat?api-version=2024-10-21&key=query-value"
    found = secrets("ollama", url=url, authorization="Bearer header-value", tenant="public-value")
    said = "hunter2hunter2 query-value header-value 2024-10-21 public-value ollama"
    assert found.scrub(said) == "[key] [key] [key] 2024-10-21 public-value ollama"


async def test_a_key_that_a_clients_auth_adds_is_kept_out_of_errors_and_recordings(server, tmp_path):
    def sign(request):
        request.headers["authorization"] = "Bearer signed-by-the-client"
        return request

    server.answer(lambda request: Answer(error(f"Bad key: {request.headers['authorization']}"), 401))
    async with httpx.AsyncClient(auth=sign) as client:
        asking = sources.chat(server.model(), "Hi", client=client, record=tmp_path / "run.jsonl")
        end = await asking.pipe(sinks.result())
    assert end.error.message == "Bad key: [key]"
    assert "signed-by" not in (tmp_path / "run.jsonl").read_text()
