from datetime import date

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxllm import ErrorInfo, Message, MisuseError, SpecError, sinks, sources
from rxllm import operators as ops
from rxllm.pipelines import Pipeline


def asking(input, **options):
    chat = {"model": {"fake": "A"}, "input": input, **options}
    return Pipeline.from_dict({"source": {"chat": chat}, "sink": "transcript"})


def sent(pipeline, *input, **values):
    return [message.text for message in pipeline.run(*input, **values)[:-1]]


@pytest.mark.parametrize(
    ("template", "value", "text"),
    [
        ("{x} and {x}", "a", "a and a"),
        ("{x}", r"{x} {y} \1 \g<0>", r"{x} {y} \1 \g<0>"),
        ("${x}", 1.5, "$1.5"),
        ("{x}", date(2024, 1, 2), "2024-01-02"),
        ("{x}", {"é": [1, None]}, '{"é": [1, null]}'),
        ("{x}", Message.user("Hi"), "Hi"),
        ("{{x}} {{x.y}} {x}", "a", "{x} {x.y} a"),
        ('{"a": {"b": {x}}} {} {1} {id: text}', 1, '{"a": {"b": 1}} {} {1} {id: text}'),
        (r"\mathbf{x}", "a", r"\mathbfa"),
    ],
)
def test_a_value_goes_in_as_text(template, value, text):
    assert sent(asking(template), x=value) == [text]


@given(st.text("{}x. \n", min_size=1).filter(str.strip))
def test_with_no_values_any_text_is_sent_as_it_stands(text):
    assert sent(asking(text)) == [text]


def test_the_system_prompt_and_messages_are_filled_and_the_pipeline_is_unchanged():
    messages = ["{a}", {"role": "assistant", "content": [{"type": "text", "text": "{self}"}]}, "{a}!"]
    pipeline = asking(messages, system="Be {é}.")
    before = pipeline.to_dict()
    assert sent(pipeline, a="1", self="2", é="kind") == ["Be kind.", "1", "2", "1!"]
    assert sent(pipeline, "{é}", é="brief") == ["Be brief.", "{é}"]
    assert pipeline.to_dict() == before


async def test_a_fallback_and_a_pipeline_built_in_python_are_filled():
    failing, echo = sources.fake(ErrorInfo("auth", "No.")), sources.fake(lambda sent: sent[-1].text)
    spare = ops.fallback(sources.chat(echo, "Again, {name}"))
    pipeline = Pipeline(spare, sinks.final_message(), source=sources.chat(failing, "Hi, {name}"))
    assert (await pipeline.stream(name="Ada")).text == "Again, Ada"


@pytest.mark.parametrize(
    ("template", "values", "says"),
    [
        ("{x} {y}", {"x": 1}, r"no value for \{y\}\. .*write \{\{y\}\}"),
        ("{x}", {"x": 1, "z": 2}, r"value is given for \{z\}"),
        ("{x}", {"x": 1, "input": "Hi"}, "replaces the pipeline's own"),
        ("Summarise {input}", {"input": "Hi"}, r"does not fill \{input\}"),
        ("{x.__class__}", {"x": 1}, "nothing is evaluated"),
        ("{x:.2f}", {"x": 1}, "nothing is evaluated"),
        ("{ x }", {"x": 1}, "no spaces"),
        ("{len(x)}", {"x": 1}, "nothing is evaluated"),
        ("{x}", {"x": None}, "x is None"),
        ("{x}", {"x": float("nan")}, "x is nan"),
        ("{x}", {"x": pandas.NaT}, "x is NaT"),
        ("{x}", {"x": [print]}, "JSON cannot hold"),
        ("{x}", {"x": pandas.DataFrame({"a": [1]})}, r"x\.to_csv\(\)"),
        ("Hi", {"input": pandas.DataFrame({"a": [1]})}, "not a table"),
    ],
)
def test_what_is_ambiguous_is_refused(template, values, says):
    with pytest.raises(MisuseError, match=says):
        asking(template).stream(**values)


CHAT = "source:\n  chat:\n    model: openai/x #1\n    "


@pytest.mark.parametrize(
    "line",
    [
        "input: What is order #12 about?",
        "input: Über 🌍\n      and on #travel",
        "system: #1 rule: be kind",
        "input:\n    - role: user\n      content: See  #3",
        "input:\n    - See #3",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_hash_that_cuts_a_prompt_is_refused(line, newline):
    with pytest.raises(SpecError, match="for a comment, so it would not be sent"):
        Pipeline.from_yaml((CHAT + line).replace("\n", newline))


@pytest.mark.parametrize(
    ("written", "input"),
    [
        ("Hi # a note", "Hi"),
        ("Hi  #note", "Hi"),
        ("'Issue #12' #note", "Issue #12"),
        ("C# or F#", "C# or F#"),
        ("|- #note\n      Issue #12", "Issue #12"),
        ("Hi\n    #12", "Hi"),
    ],
)
def test_other_hashes_read_as_yaml_says(written, input):
    assert Pipeline.from_yaml(f"{CHAT}input: {written}").to_dict()["source"]["chat"]["input"] == input
