"""The mistakes of a first program each get an error that says what to write."""

import pytest

from rxllm import MisuseError, pipelines, sources


@pytest.mark.parametrize("reply", [{"a": 1}, [{"a": 1}], 7, b"Hi", lambda sent: None])
async def test_a_scripted_reply_that_is_not_text(reply):
    with pytest.raises(MisuseError, match=r"sources\.fake cannot reply with .*json\.dumps"):
        await pipelines.complete(sources.fake(reply), "Hi")
