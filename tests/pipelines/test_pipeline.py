import pickle
import re
from functools import partial, wraps

import pytest
from reactivex import of
from reactivex import operators as rx

from rxllm import ErrorInfo, Message, MisuseError, Model, Rates, Stream, Timeouts, Usage, sinks, sources
from rxllm import operators as ops
from rxllm.pipelines.pipeline import Pipeline
from rxllm.pipelines.specs import registry
from rxllm.pipelines.specs.location import SpecError
from rxllm.runtime.naming import named
from tests.support.streams import collect, text_of

chat, fake = named(sources.chat), named(sources.fake)
cost, retry, fallback = named(ops.accumulate_cost), named(ops.retry), named(ops.fallback)
final_message, result = named(sinks.final_message), named(sinks.result)

KEY = "sk-do-not-show-0123456789"


def echo():
    return fake(lambda sent: f"You said: {sent[-1].text}")


def test_it_works_inside_pipe_again_and_again():
    pipeline = Pipeline(cost(Rates(input=1, output=2)), result())
    for _ in range(2):
        end = chat(fake(["Hi.", Usage(1_000_000, 1_000_000)]), "Hello").pipe(pipeline).run()
        assert (end.message.text, end.total_cost.total) == ("Hi.", 3)


def test_stock_operators_mix_in_and_the_result_is_still_our_stream():
    stream = of(1, 2, 3).pipe(Pipeline(rx.map(lambda number: number * 2), rx.sum()))
    assert isinstance(stream, Stream)
    assert stream.run() == 12


def test_composing_is_flat_and_changes_neither_side():
    first, second = Pipeline(cost(), retry(3)), Pipeline(final_message())
    assert first | second == Pipeline(first, second) == first | final_message()
    assert repr(first | second) == "<Pipeline accumulate_cost() | retry(max_retries=3) | final_message()>"
    assert first == Pipeline(cost(), retry(3))
    with pytest.raises(AttributeError):
        first.has_source = True


def test_equality_is_by_name_and_options():
    assert len({Pipeline(retry()), Pipeline(retry(2)), Pipeline(retry(max_retries=2))}) == 1
    assert Pipeline(retry(3)) != Pipeline(retry(4))
    own = rx.take(1)
    assert Pipeline(own) == Pipeline(own) != Pipeline(rx.take(2))


async def test_with_a_source_it_is_awaited_or_run_and_takes_another_input():
    pipeline = Pipeline(final_message(), source=chat(echo(), "one"))
    assert (await pipeline).text == "You said: one"
    assert (await pipeline.stream("two")).text == "You said: two"
    assert pipeline.run([Message.user("three")]).text == "You said: three"
    assert pipeline.run().text == "You said: one"


@pytest.mark.parametrize("source", [partial(chat, echo()), lambda input: chat(echo(), input)])
def test_a_source_may_wait_for_its_input(source):
    pipeline = Pipeline(source=source) | final_message()
    assert pipeline.needs_input
    assert pipeline.run("now").text == "You said: now"
    with pytest.raises(MisuseError, match="has no input"):
        pipeline.run()


def test_a_new_input_reaches_the_fallback_even_from_an_iterator():
    down = fake(ErrorInfo("auth", "No."))
    pipeline = Pipeline(fallback(chat(echo(), "old")), source=chat(down, "old"))
    assert text_of(collect(pipeline.stream(iter(["new"])))) == "You said: new"


def test_a_specs_fallback_takes_the_input_of_the_stream_that_it_is_piped_after():
    pipeline = Pipeline.from_dict(
        {"operators": [{"fallback": {"sources": {"chat": {"model": {"fake": "B"}}}}}]}
    )
    events = collect(chat(fake(ErrorInfo("auth", "No.")), "Hello").pipe(pipeline))
    assert [event.input[0].text for event in events if event.type == "step.start"] == ["Hello", "Hello"]


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (lambda: Pipeline(retry), "Call retry to make its operator: retry()."),
        (lambda: Pipeline(chat(echo(), "a"), retry()), "source=stream"),
        (lambda: Pipeline("sink: result"), "from_yaml"),
        (lambda: Pipeline(source="openai/gpt-5"), "`source` is a stream"),
        (lambda: Pipeline(retry()).run(), "has no source"),
        (lambda: Pipeline(retry())("Hello"), ".run(input)"),
        (lambda: Pipeline(source=of(1)).run("Hello"), "takes no input"),
        (lambda: of(1).pipe(Pipeline(source=of(2))), "a source of its own"),
        (lambda: Pipeline(retry()) | Pipeline(source=of(1)), "can only come first"),
    ],
)
def test_misuse_says_what_to_do(mistake, says):
    with pytest.raises(MisuseError, match=re.escape(says)):
        mistake()


def test_what_is_built_in_python_dumps_and_loads_equal():
    model = fake(["Hi.", sources.fake_call("add", a=1)], rates=Rates(input=0.1, output=15))
    source = chat(model, [Message.user("Hello")], timeouts=Timeouts(total=9), stop=("END",))
    pipeline = Pipeline(cost(), retry(3, delay=0.5), final_message(), source=source)
    assert pipeline.to_dict() == {
        "version": 1,
        "source": {
            "chat": {
                "model": {
                    "fake": {
                        "replies": [["Hi.", {"tool_call": {"name": "add", "arguments": {"a": 1}}}]],
                        "rates": {"input": 0.1, "output": 15},
                    }
                },
                "input": [{"role": "user", "content": "Hello"}],
                "stop": ["END"],
                "timeouts": {"total": 9},
            }
        },
        "operators": ["accumulate_cost", {"retry": {"max_retries": 3}}],
        "sink": "final_message",
    }
    assert Pipeline.from_dict(pipeline.to_dict()) == pipeline
    assert Pipeline.from_yaml(pipeline.to_yaml()) == pipeline
    assert Pipeline.from_toml(pipeline.to_toml()) == pipeline


@pytest.mark.parametrize(
    ("pipeline", "path", "says"),
    [
        (Pipeline(cost(), retry(when=lambda error: True)), "operators[1].when", "a callback"),
        (Pipeline(rx.take(1)), "operators[0]", "register_operator"),
        (Pipeline(source=chat(echo(), "a")), "source.model.replies[0]", "a callback"),
        (Pipeline(source=chat("openai/x", "a", tools=[echo])), "source.tools[0]", "register_tool"),
        (Pipeline(final_message(), retry()), "operators[0]", 'belongs under "sink"'),
        (
            Pipeline(source=chat("openai/x", "a", timeouts=Timeouts(silence=None))),
            "source.chat.timeouts.silence",
            "no null",
        ),
    ],
)
def test_what_cannot_be_dumped_says_where_and_why(pipeline, path, says):
    with pytest.raises(SpecError, match=says) as raised:
        pipeline.to_toml()
    assert raised.value.path == path
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def signed(api_key="", settings=None):
    return rx.map(lambda event: event)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Pipeline(source=chat(Model(provider="openai", id="x", api_key=KEY), "a")),
        lambda: Pipeline(
            source=chat(Model(provider="openai", id="x", base_url=f"http://u:{KEY}@localhost"), "a")
        ),
        lambda: Pipeline(source=chat("openai/x", "a", headers={"x-auth": KEY})),
        lambda: Pipeline(source=chat("openai/x", "a", provider_options={"servers": [{"auth": KEY}]})),
        lambda: Pipeline(fallback(chat(Model(provider="openai", id="x", api_key=KEY), "a"))),
        lambda: Pipeline(registry.register_operator(signed)(KEY)),
        lambda: Pipeline(registry.register_operator(signed)(settings={"password": KEY})),
        lambda: Pipeline(named(signed)(settings=KEY)),
        lambda: Pipeline(retry(when=partial(print, KEY))),
    ],
)
def test_a_key_is_neither_drawn_nor_dumped(make):
    pipeline = make()
    with pytest.raises(SpecError) as raised:
        pipeline.to_dict()
    assert KEY[:12] not in f"{pipeline} {pipeline!r} {pipeline._repr_html_()} {raised.value}"


def test_the_text_diagram():
    pipeline = Pipeline(retry(3, when=callable), final_message(), source=chat("openai/gpt-5", "Hi\x1b[2J"))
    assert str(pipeline).splitlines() == [
        "source    chat",
        "            model = 'openai/gpt-5'",
        "            input = 'Hi\\x1b[2J'",
        "  | events",
        "operator  retry",
        "            max_retries = 3",
        "            when = <callable>",
        "  | events",
        "sink      final_message",
    ]


def test_the_html_diagram_escapes_its_text_and_sends_nothing():
    sent = []
    rates = {"<b>": Rates(input=1, output=1)}
    html = Pipeline(cost(rates), source=chat(fake(sent.append), "<img src=x>"))._repr_html_()
    assert set(re.findall(r"<(\w+)", html)) == {"div", "span"}
    assert "&lt;img src=x&gt;" in html
    assert sent == []


def test_a_registered_operator_is_named_by_specs_with_its_decorators_on():
    def doubling(function):
        return wraps(function)(lambda *args, **kwargs: Pipeline(*[function(*args, **kwargs)] * 2))

    @registry.register_operator
    @doubling
    def add(amount: int = 1):
        return rx.map(lambda number: number + amount)

    registry.register_sink(rx.to_list, name="as_list")
    loaded = Pipeline.from_yaml("operators: [{add: 10}]\nsink: as_list")
    assert of(1, 2).pipe(loaded).run() == [21, 22]
    assert loaded.to_dict() == {"version": 1, "operators": [{"add": {"amount": 10}}], "sink": "as_list"}
    assert Pipeline(add(10)).to_dict() == {"version": 1, "operators": [{"add": {"amount": 10}}]}
    with pytest.raises(SpecError, match=r"operators\[0\].amount: Expected a whole number"):
        Pipeline.from_yaml("operators: [{add: ten}]")
    with pytest.raises(MisuseError, match="built in"):
        registry.register_operator(add, name="retry")
