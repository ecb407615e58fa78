import pytest
from reactivex import operators as stock

from rxllm import ErrorInfo, MisuseError, Reasoning, StreamError, pipelines, sources
from rxllm import operators as ops
from tests.operators.text_streams import saying

RESET = ErrorInfo("network", "Reset.", retryable=True)


def read(source):
    pieces = []
    try:
        pieces.extend(source.pipe(ops.text()))
    except StreamError as error:
        return pieces, error.kind, error.partial.text
    return pieces


def asking(*replies):
    return sources.chat(sources.fake(*replies), "Hi", max_retries=0)


def test_only_the_answer_is_given():
    assert read(asking([Reasoning("Hm."), "At noon.", sources.fake_call("f")])) == ["At", " noon."]


def test_a_failure_raises_after_the_text_that_came():
    assert read(asking(["At", RESET])) == (["At"], "network", "At")


def test_a_retry_raises_only_if_it_withdraws_text():
    assert read(asking([Reasoning("Hm."), RESET], "Noon.").pipe(ops.retry(delay=0))) == ["Noon."]
    assert read(asking(["At", RESET], "Noon.").pipe(ops.retry(delay=0))) == (["At"], "network", "At")


def test_a_stream_with_no_ending_raises():
    assert read(saying("a", "b").pipe(stock.take(3))) == (["a"], "truncated-stream", "a")


def test_a_loop_gives_its_answers_and_not_its_summaries():
    history = [{"role": role, "content": "word " * 100} for role in ("user", "assistant") * 3] + ["Go on."]
    compaction = pipelines.Compaction(model=sources.fake("Summary."), context_window=800, reserve=100)
    assert read(pipelines.loop(sources.fake("Noon."), history, compact=compaction)) == ["Noon."]


def test_several_streams_are_refused():
    with pytest.raises(MisuseError, match="each of the streams"):
        read(sources.compare({"a": asking("a")}))
