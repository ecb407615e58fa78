import asyncio
import json
from contextlib import suppress
from itertools import count

import pytest
from msgspec import structs
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from reactivex import operators as rx
from reactivex.subject import Subject

from rxllm import (
    ErrorInfo,
    Image,
    MemoryStore,
    Message,
    MisuseError,
    Session,
    Usage,
    pipelines,
    sinks,
    sources,
    tool,
)
from rxllm import operators as ops
from rxllm.operators.tracing.conventions import Telemetry
from rxllm.pipelines import Pipeline
from rxllm.sources import fake_call
from tests.pipelines.test_sub_agents import DOLLAR, calling, leaf, nested
from tests.support.streams import acollect, collect, of_type, untimed

RESET = ErrorInfo("network", "Reset by secret", retryable=True)
CHAT = "chat scripted"


class Recorder(SpanProcessor):
    """Keeps spans in memory, and also knows of those that never end."""

    def __init__(self):
        self.provider, self.spans, self.started = TracerProvider(shutdown_on_exit=False), [], 0
        self.provider.add_span_processor(self)
        self.span = self.provider.get_tracer("test").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.started += 1

    def on_end(self, span):
        self.spans.append(span)

    def trace(self, **options):
        return ops.trace(self.provider, **options)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=None):
        """Also checks that every span has ended, and lies within its parent's time."""
        assert self.started == len(self.spans)
        id = parent and parent.context.span_id
        children = [span for span in self.spans if (span.parent and span.parent.span_id) == id]
        for span in children if parent else ():
            slack = 1_000_000  # the test's own spans read another clock
            assert parent.start_time - slack <= span.start_time <= span.end_time <= parent.end_time + slack
        children.sort(key=lambda span: span.start_time)
        return [{span.name: inner} if (inner := self.tree(span)) else span.name for span in children]


@pytest.fixture
def recorder(caplog):
    yield Recorder()
    assert [each.message for each in caplog.get_records("call") if each.name.startswith("opentel")] == []


def loop_of(name, *tool_spans):
    return {name: [CHAT, *tool_spans, CHAT]}


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("delayed", [[], [rx.delay(0.01)]])
async def test_spans_nest_from_the_caller_down_to_a_tools_own(recorder, blocking, delayed):
    @tool
    def query():
        with recorder.span("database"):
            return "Rows."

    agent = nested(query).pipe(*delayed, recorder.trace(name="planner"))
    with recorder.span("caller") as caller:
        agent.run() if blocking else await agent
        assert get_current_span() is caller
    inner = loop_of("invoke_agent delegate", {"execute_tool query": ["database"]})
    middle = loop_of("invoke_agent delegate", {"execute_tool delegate": [inner]})
    assert recorder.tree() == [
        {"caller": [loop_of("invoke_agent planner", {"execute_tool delegate": [middle]})]}
    ]


def test_a_tools_span_holds_its_sub_agent_even_if_its_duration_falls_short(recorder):
    def shortened(event):
        return structs.replace(event, duration=0) if event.type == "tool.end" else event

    collect(nested(tool(lambda: "Rows.", name="query")).pipe(rx.map(shortened), recorder.trace()))
    assert len(recorder.tree()) == 1


def test_a_request_has_its_facts_and_events_pass_unchanged(recorder):
    def agent():
        model = sources.fake(["Noon.", Usage(9, 2, cache_read_tokens=4)], rates=DOLLAR)
        return pipelines.loop(model, "Tide?", max_tokens=50).pipe(ops.accumulate_cost())

    events = collect(agent().pipe(recorder.trace()))
    assert untimed(events) == untimed(collect(agent()))
    (request, run), [end] = recorder.spans, of_type(events, "step.end")
    assert (request.kind, request.status.status_code) == (SpanKind.CLIENT, StatusCode.UNSET)
    assert dict(request.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "fake",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.id": "scripted-0",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.response.time_to_first_chunk": end.timings.time_to_first_output,
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "rxllm.cost": float(end.cost.total),
    } | ({"rxllm.cost.estimated": True} if end.cost.estimated else {})
    assert (run.attributes["rxllm.reason"], run.attributes["rxllm.total_cost"]) == ("stop", end.cost.total)


def test_a_retry_is_a_failed_request_in_a_run_that_succeeds(recorder):
    collect(
        sources.chat(sources.fake(["Ha", RESET], "Noon."), "Hi").pipe(ops.retry(delay=0), recorder.trace())
    )
    assert recorder.tree() == [{"invoke_agent": [CHAT, CHAT]}]
    assert [span.attributes.get("error.type") for span in recorder.spans] == ["network", None, None]
    assert recorder.spans[0].attributes["rxllm.retrying"]


def test_hedged_requests_overlap_though_their_events_do_not(recorder):
    slow, quick = sources.fake("Slow.", id="slow", delay=60), sources.fake("Quick.", id="quick")
    events = collect(
        sources.hedge(sources.chat(slow, "?"), sources.chat(quick, "?"), delay=0.01).pipe(recorder.trace())
    )
    assert recorder.tree() == [{"invoke_agent": ["chat slow", "chat quick"]}]
    loser, winner, _ = recorder.spans
    assert loser.start_time < winner.start_time < loser.end_time
    for span, end in zip((loser, winner), of_type(events, "step.end"), strict=True):
        assert (span.end_time - span.start_time) / 1e9 == pytest.approx(end.timings.duration, abs=1e-6)


async def test_a_quick_tool_is_not_charged_for_the_slow_one_before_it(recorder):
    quick_has_ended = asyncio.Event()

    async def slow():
        await quick_has_ended.wait()

    model = sources.fake([fake_call("slow"), fake_call("leaf")], "Done.")
    signal = rx.do_action(lambda event: event.type == "tool.end" and quick_has_ended.set())
    await pipelines.loop(model, "Go.", tools=[slow, leaf]).pipe(recorder.trace(), signal)
    assert recorder.named("execute_tool leaf")[0].end_time < recorder.named("execute_tool slow")[0].end_time


async def test_lanes_with_the_same_call_ids_stay_apart(recorder):
    def lane(label):
        async def query():
            with recorder.span(label):
                await asyncio.sleep(0)

        return pipelines.loop(calling("query"), "Go.", tools=[query])

    await sources.compare({"a": lane("a"), "b": lane("b")}).pipe(recorder.trace(), sinks.results())
    lanes = [loop_of(f"invoke_agent {label}", {"execute_tool query": [label]}) for label in "ab"]
    assert recorder.tree() == [{"invoke_agent": lanes}]


@pytest.mark.parametrize("is_outer_traced", [False, True])
def test_a_sub_agent_with_a_trace_of_its_own_is_traced_once(recorder, is_outer_traced):
    child = tool(lambda: nested(leaf, 0).pipe(recorder.trace(name="child")), name="child")
    collect(
        pipelines.loop(calling("child"), "Go.", tools=[child]).pipe(*[recorder.trace()] * is_outer_traced)
    )
    inner = loop_of("invoke_agent child", "execute_tool leaf")
    outer = loop_of("invoke_agent", {"execute_tool child": [inner]})
    assert recorder.tree() == [outer if is_outer_traced else inner]


@pytest.mark.parametrize("ending", ["cancel", "dispose", "raise"])
async def test_every_span_ends_wherever_the_stream_does(ending):
    for at in count():
        recorder, stop, seen = Recorder(), Subject(), count(1)

        def end_it(_, at=at, stop=stop, seen=seen):
            if next(seen) == at + 1:
                stop.on_next(1 / 0 if ending == "raise" else None)

        cut = rx.take_until(stop) if ending == "dispose" else ops.cancel_on(stop)
        with suppress(ZeroDivisionError):
            await nested(leaf, 1).pipe(rx.do_action(end_it), recorder.trace(), cut, rx.count())
        assert len(recorder.tree()) == 1
        if next(seen) <= at + 1:
            break
        if ending == "raise":
            assert recorder.spans[-1].attributes["error.type"] == "ZeroDivisionError"
    assert len(recorder.spans) == 8


async def test_a_call_that_waits_has_a_span_only_once_it_runs(recorder):
    options = {"tools": [tool(leaf, approval=True)], "session": Session(MemoryStore(), "s")}
    end = await pipelines.loop(calling("leaf"), "Go.", **options).pipe(recorder.trace())
    await pipelines.loop(calling("leaf"), decisions={end.pending[0].id: True}, **options).pipe(
        recorder.trace()
    )
    assert recorder.tree() == [{"invoke_agent": [CHAT]}, {"invoke_agent": ["execute_tool leaf", CHAT]}]


def with_secrets():
    def look(word: str):
        raise KeyError(word)

    model = sources.fake(["A secret.", fake_call("look", word="secret")], ["secret", RESET])
    return pipelines.loop(
        model, Message.user("My secret.", Image(b"pixels", "image/png")), system="secret", tools=[look]
    )


@pytest.mark.parametrize("redacts", [False, True])
def test_no_content_unless_asked_for_and_none_that_was_redacted(recorder, redacts):
    collect(with_secrets().pipe(*[ops.redact("secret")] * redacts, recorder.trace(content=redacts)))
    assert [span.attributes.get("error.type") for span in recorder.spans] == [
        None,
        "KeyError",
        "network",
        "network",
    ]
    assert "secret" not in "".join(span.to_json() for span in recorder.spans)


def test_content(recorder):
    collect(with_secrets().pipe(recorder.trace(content=True)))
    first, look, second, _ = recorder.spans
    call = {"type": "tool_call", "id": "scripted-0-1", "name": "look", "arguments": {"word": "secret"}}
    assert json.loads(first.attributes["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "A secret."}, call],
            "finish_reason": "tool_call",
        }
    ]
    sent = [
        part
        for message in json.loads(second.attributes["gen_ai.input.messages"])
        for part in message["parts"]
    ]
    assert {"type": "image", "mime_type": "image/png"} in sent
    assert sent[-1] == {"type": "tool_call_response", "id": call["id"], "response": "KeyError: 'secret'"}
    assert look.attributes["gen_ai.tool.call.arguments"] == '{"word":"secret"}'
    assert look.attributes["gen_ai.tool.call.result"] == look.status.description == "KeyError: 'secret'"


async def test_metrics_count_each_request_once(recorder):
    reader = InMemoryMetricReader()
    await acollect(
        nested(leaf).pipe(recorder.trace(meter_provider=MeterProvider([reader], shutdown_on_exit=False)))
    )
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name.removeprefix("gen_ai.client."): metric.data.data_points for metric in scope.metrics}
    assert {each.attributes["gen_ai.token.type"]: each.sum for each in points["token.usage"]} == {
        "input": 6,
        "output": 6,
    }
    assert [each.count for each in points["operation.time_to_first_chunk"]] == [6]
    for operation, expected in (("chat", 6), ("execute_tool", 3), ("invoke_agent", 3)):
        durations = [each for each in points["operation.duration"] if operation in each.attributes.values()]
        assert sum(each.count for each in durations) == expected


def test_it_works_in_a_spec(recorder, monkeypatch):
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: recorder.provider)
    monkeypatch.setattr("rxllm.operators.tracing.conventions.telemetry_for", Telemetry)
    source = {"loop": {"model": {"fake": "Noon."}}}
    pipeline = Pipeline.from_dict({"source": source, "operators": [{"trace": {"name": "tides"}}]})
    assert pipeline.run("Hi").reason == "stop"
    assert Pipeline.from_toml(pipeline.to_toml()).to_dict() == pipeline.to_dict()
    assert recorder.tree() == [{"invoke_agent tides": [CHAT]}]


@pytest.mark.parametrize("options", [{"tracer_provider": "otlp"}, {"meter_provider": 1}, {"content": "no"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(MisuseError, match=next(iter(options))):
        ops.trace(**options)
