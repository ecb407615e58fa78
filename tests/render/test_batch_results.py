import copy
import pickle
from dataclasses import dataclass

import pytest

from rxllm import ErrorInfo, Rates, StepEnd, Usage, pipelines, sources


@dataclass
class Count:
    n: int


def run(prompts, **options):
    def reply(sent):
        return ErrorInfo("auth", "No.") if sent[-1].text == "bad" else [sent[-1].text, Usage(10, 20)]

    return pipelines.batch(
        sources.fake(reply, rates=Rates(input=1000, output=1000)), prompts, **options
    ).run()


def test_rows_have_each_prompt_and_its_result():
    results = run(iter([[{"role": "user", "content": '{"n": 1}'}], "bad"]), output=Count, system="Count.")
    assert isinstance(results, list) and {type(end) for end in results} == {StepEnd}
    good, bad = results.rows()
    assert good.pop("latency") == results[0].timings.duration
    assert good == {
        "prompt": '{"n": 1}',
        "text": '{"n": 1}',
        "output": Count(1),
        "status": "completed",
        "reason": "stop",
        "error": None,
        "input_tokens": 10,
        "output_tokens": 20,
        "cost": 0.03,
    }
    assert (bad["prompt"], bad["output"], bad["status"], bad["error"]) == ("bad", None, "failed", "auth: No.")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_has_the_same_columns_and_types_whatever_happened(library):
    pytest.importorskip(library)

    def frame(prompts, **options):
        return getattr(run(prompts, **options), f"to_{library}")()

    mixed = frame(["bad"] * 150 + ['{"n": 1}'], output=Count)
    assert list(mixed.columns) == list(run(["a"]).rows()[0])
    assert (mixed["output"][150], mixed["cost"].sum(), mixed["input_tokens"].sum()) == (Count(1), 0.03, 10)
    for other in (frame([]), frame(["bad"]), frame(["\ud800"])):
        assert [
            name for name in mixed.columns if name != "output" and other[name].dtype != mixed[name].dtype
        ] == []
    plain = frame(["a"])
    assert "a,a,,completed" in (plain.to_csv() if library == "pandas" else plain.write_csv())


@pytest.mark.parametrize("copied", [lambda same: same, copy.copy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_result_keeps_its_prompt_when_the_list_is_changed(copied):
    results = copied(run(list("abc")))
    results.reverse()
    results[1] = run(["other"])[0]
    assert [(row["prompt"], row["text"]) for row in results.rows()] == [
        ("c", "c"),
        (None, "other"),
        ("a", "a"),
    ]


def test_the_table_is_short_and_shows_text_as_text():
    results = run(["<b>\x1b[2J\n" + "long " * 500, *map(str, range(98)), "bad"])
    lines = repr(results).split("\n")
    assert (len(lines), lines[-1]) == (13, "100 results: 99 completed, 1 failed")
    assert "failed, auth: No." in lines[-2] and "\x1b" not in lines[1] and len(lines[1]) < 130
    html = results._repr_html_()
    assert "<b>" not in html and html.count("<tr>") == 12
    assert "&lt;b&gt;\\x1b[2J long" in html
    assert repr(run([])) == "0 results"
