import pytest

from rxllm import ErrorInfo, MisuseError, StreamError, sinks, sources
from rxllm import operators as ops
from rxllm.operators.partial_json import partial_json
from rxllm.parsing.json_patches import Patch
from tests.support import bodies
from tests.support.streams import collect, decoding


def updates(source):
    return list(sinks.iterate(source.pipe(ops.check_protocol(), partial_json())))


def states(source):
    return [(update.status, update.value) for update in updates(source)]


def calling(*fragments, end=None):
    body = bodies.call(0, "c1", "write") + b"".join(bodies.call(0, arguments=each) for each in fragments)
    return decoding(body + (bodies.answer(finish="tool_calls") if end is None else end))


def test_a_call_streams_as_patches():
    seen = updates(calling('{"content": "a', "\\", "nb", '"}'))
    assert [(update.status, update.patches, update.value) for update in seen] == [
        (
            "streaming",
            [Patch("set", (), {}), Patch("set", ("content",), ""), Patch("append", ("content",), "a")],
            {"content": "a"},
        ),
        ("streaming", [Patch("append", ("content",), "\nb")], {"content": "a\nb"}),
        ("complete", [], {"content": "a\nb"}),
    ]
    assert {(update.index, update.call_id, update.name) for update in seen} == {(0, "c1", "write")}


def test_with_a_callback_the_events_pass_on():
    seen = []
    message = calling('{"a": [1,', "2]}").pipe(partial_json(seen.append), sinks.final_message()).run()
    assert message.tool_calls[0].arguments == {"a": [1, 2]}
    assert [update.value for update in seen] == [{"a": [1]}, {"a": [1, 2]}, {"a": [1, 2]}]


def test_interleaved_calls():
    body = (
        bodies.call(0, "c1", "f", '{"a": "x')
        + bodies.call(1, "c2", "g", '{"b": "y')
        + bodies.call(0, arguments='x"}')
        + bodies.call(1, arguments='y"}')
    )
    seen = updates(decoding(body + bodies.answer(finish="tool_calls")))
    assert [(update.call_id, update.value) for update in seen[:4]] == [
        ("c1", {"a": "x"}),
        ("c2", {"b": "y"}),
        ("c1", {"a": "xx"}),
        ("c2", {"b": "yy"}),
    ]


@pytest.mark.parametrize(
    ("fragments", "shown"),
    [
        (['{"a": "x', '{"a": "xy', '{"a": "xyz"}'], [{"a": "x"}, {"a": "xy"}, {"a": "xyz"}]),
        (["{}", '{"a": "x', 'yz"}'], [{}, {"a": "x"}, {"a": "xyz"}]),
        (['{"a": "xyz"}', '{"a": "x', 'yz"}'], [{"a": "xyz"}]),
        (['{}{"a": "xyz"}'], [{}]),
    ],
    ids=["cumulative", "placeholder", "twice", "settled at the end"],
)
def test_resent_arguments(fragments, shown):
    assert states(calling(*fragments)) == [
        *(("streaming", value) for value in shown),
        ("complete", {"a": "xyz"}),
    ]


def test_a_fragment_that_only_looks_cumulative():
    assert states(calling('{"a":', '{"a":', "1}}"))[1:] == [
        ("streaming", {"a": {}}),
        ("streaming", {"a": {"a": 1}}),
        ("complete", {"a": {"a": 1}}),
    ]


def test_no_arguments():
    assert states(calling()) == [("complete", {})]


def test_a_cut_or_ambiguous_call_is_shown_but_invalid():
    seen = []
    with pytest.raises(StreamError, match="truncated-stream"):
        seen.extend(calling('{"a": "x', end=b"").pipe(partial_json()))
    assert (seen[-1].status, seen[-1].value) == ("invalid", {"a": "x"})
    assert states(calling(r'{"a": "C:\new\src"}'))[-1] == ("invalid", {"a": "C:\new\\src"})


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        (['{"a": ', "[1]}"], [("streaming", {}), ("complete", {"a": [1]})]),
        (["\n`", "``js", "on\n", "[1,", "2]\n```"], [("streaming", [1]), ("complete", [1, 2])]),
        (["[1,"], [("streaming", [1]), ("invalid", [1])]),
        (["[1, or", " so]"], [("invalid", [1])]),
        (["42 is ", '{"a": 1}'], []),
    ],
)
def test_an_answer(deltas, expected):
    assert states(decoding(bodies.answer(*deltas))) == expected


def test_an_answer_goes_on_after_other_parts():
    body = bodies.words('["a') + bodies.chunk(reasoning_content="[hm]") + bodies.answer('b"]')
    assert states(decoding(body)) == [("streaming", ["a"]), ("complete", ["ab"])]


def test_a_retried_step_is_withdrawn():
    model = sources.fake(['["a', ErrorInfo("network", "reset", retryable=True)], '["b"]')
    assert states(sources.chat(model, "Hi").pipe(ops.retry(delay=0))) == [
        ("streaming", ["a"]),
        ("invalid", ["a"]),
        ("withdrawn", None),
        ("complete", ["b"]),
    ]


def test_a_callback_that_raises_fails_the_stream():
    with pytest.raises(ZeroDivisionError):
        collect(calling("{}").pipe(partial_json(lambda update: 1 / 0)))


def test_an_async_callback_is_refused():
    async def show(update):
        pass

    with pytest.raises(MisuseError, match="does not await"):
        partial_json(show)
