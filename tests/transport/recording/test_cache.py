from decimal import Decimal

import httpx
import pytest
from reactivex import operators as rx
from reactivex.subject import Subject

from rxllm import Budget, MisuseError, Models, Provider, Rates, Timeouts, pipelines, sinks, sources
from rxllm import operators as ops
from rxllm.sources.replay import replay
from tests.support.bodies import answer, calling, chunk, error, words
from tests.support.server import Answer
from tests.support.streams import collect, on, result


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def test_a_hit_gives_the_same_events_with_no_request_and_no_cost(server, cache):
    model = server.answer(answer("Hi", " there")).model(rates=Rates(input=Decimal(1), output=Decimal(2)))
    source = sources.chat(model, "?", cache=cache).pipe(ops.accumulate_cost())
    (first, *events, miss), (second, *again, hit) = collect(source), collect(source)
    assert (first.cached, second.cached) == (False, True)
    assert (again, hit.message, len(server.requests)) == (events, miss.message, 1)
    assert (miss.sent, miss.total_cost.total) == (True, Decimal("0.00002"))
    assert (hit.sent, hit.total_cost.total) == (False, 0)


def test_a_cached_loop_runs_its_tools_and_spends_nothing(server, cache):
    def now():
        """The time."""
        return "Noon"

    server.answer(calling((None, "now", {})), answer("It is noon."))
    agent = pipelines.loop(server.model(), "?", tools=[now], cache=cache)
    for spent in (30, 0):
        budget = Budget(tokens=1000)
        history = collect(agent.pipe(ops.budget(budget)))[-1].transcript
        assert (history[2].tool_results[0].content, history[3].text) == ("Noon", "It is noon.")
        assert (budget.spent, len(server.requests)) == (spent, 2)


def test_a_hit_needs_no_key(server, cache, monkeypatch):
    models = Models(Provider(name="acme", wire="openai-chat", base_url=server.url, key_env=("ACME_KEY",)))
    server.answer(answer("Hi"))
    monkeypatch.setenv("ACME_KEY", "first-secret")
    result(sources.chat("acme/m", "?", models=models, cache=cache, headers={"X-Proxy-Token": "one"}))
    monkeypatch.delenv("ACME_KEY")
    assert result(sources.chat("acme/m", "?", models=models, cache=cache)).message.text == "Hi"
    assert result(sources.chat("acme/m", "Other?", models=models, cache=cache)).error.kind == "auth"


def test_any_other_difference_is_a_miss(server, cache):
    model = server.answer(answer("Hi")).model()
    requests = [
        (model, "?", {}),
        (model, "!", {}),
        (model, "?", {"temperature": 0.5}),
        (model, "?", {"headers": {"x-portkey-provider": "a"}}),
        (model, "?", {"headers": {"x-portkey-provider": "b"}}),
        (server.model(id="other"), "?", {}),
        (server.model(base_url=f"{server.url}/v2"), "?", {}),
    ]
    for model, prompt, options in requests * 2:
        result(sources.chat(model, prompt, cache=cache, **options))
    assert len(server.requests) == 7


async def test_a_clients_own_headers_are_part_of_the_request(server, cache):
    model = server.answer(answer("Hi")).model()
    for tenant, token in (("a", "one"), ("a", "two"), ("b", "one")):
        async with httpx.AsyncClient(headers={"x-tenant": tenant, "x-token": token}) as client:
            await sinks.result()(sources.chat(model, "?", cache=cache, client=client))
    assert [request.headers["x-tenant"] for request in server.requests] == ["a", "b"]


@pytest.mark.parametrize(
    "bad",
    [
        Answer(error("No."), 400),
        Answer(words("Hi") + b"data: %b\n\n" % error("No.")),
        Answer(words("Hi")),
        Answer(words("Hi"), then="close"),
        Answer(words("Hi"), then="stall"),
        Answer(words("Hi") + chunk("stop"), then="close"),
        Answer(words("Hi") + chunk("stop"), then="stall"),
    ],
    ids=["http", "in-stream", "ended", "cut", "silent", "cut-before-usage", "silent-before-usage"],
)
def test_a_failed_or_cut_response_is_not_stored(server, cache, bad):
    model = server.answer(bad).model()
    result(sources.chat(model, "?", cache=cache, max_retries=0, timeouts=Timeouts(silence=0.05)))
    assert (len(server.requests), list(cache.iterdir())) == (1, [])


def test_a_stopped_or_abandoned_response_is_not_stored(server, cache):
    source = sources.chat(server.answer(answer("a", "b")).model(), "?", cache=cache)
    stop = Subject()
    assert result(source.pipe(ops.cancel_on(stop), on("text.delta", stop.on_next))).status == "cancelled"
    assert sinks.result()(source.pipe(rx.take(3))).run().status == "failed"
    assert list(cache.iterdir()) == []


def test_a_response_is_stored_even_if_its_reader_leaves_at_the_end(server, cache):
    source = sources.chat(server.answer(answer("Hi", finish="length")).model(), "?", cache=cache)
    sinks.result()(source.pipe(rx.take_while(lambda event: event.type != "step.end"))).run()
    end = result(source)
    assert (end.status, end.sent) == ("incomplete", False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:-9],
        lambda entry: entry[: len(entry) // 2],
        lambda entry: entry.replace(b"Hello", b"Jello"),
        lambda entry: entry.replace(b"completed", b"cancelled"),
        lambda entry: entry.replace(b'"status": 200', b'"status": 500'),
        lambda entry: entry.replace(b'"version": 1', b'"version": 2'),
        lambda entry: b"\xff" + entry,
        lambda entry: b"[" * 100_000,
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_mended(server, cache, damage):
    source = sources.chat(server.answer(answer("Hello")).model(), "?", cache=cache)
    result(source)
    [entry] = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    ends = [result(source), result(source)]
    assert [(end.message.text, end.sent) for end in ends] == [("Hello", True), ("Hello", False)]


def test_an_answer_that_holds_the_key_is_not_stored(server, cache):
    with pytest.warns(RuntimeWarning, match="contains the request's key"):
        end = result(sources.chat(server.answer(answer("It is test-key.")).model(), "?", cache=cache))
    assert (end.message.text, list(cache.iterdir())) == ("It is test-key.", [])


def test_a_folder_that_cannot_be_made_is_refused_before_the_request(server, cache):
    cache.write_text("")
    with pytest.raises(MisuseError, match="as a cache folder"):
        result(sources.chat(server.model(), "?", cache=cache))
    assert server.requests == []


@pytest.mark.parametrize("options", [{"cache": True}, {"cache": False}, {"cache": ""}, {"record": True}])
def test_an_option_that_is_not_a_path_is_refused(options):
    with pytest.raises(MisuseError, match="is the path of a"):
        result(sources.chat(sources.fake("Hi"), "?", **options))


def test_a_failed_write_does_not_lose_the_answer(server, cache):
    server.answer(lambda _: cache.rmdir() or answer("Hi"))
    with pytest.warns(RuntimeWarning, match="was not cached"):
        assert result(sources.chat(server.model(), "?", cache=cache)).message.text == "Hi"


def test_an_entry_is_a_recording_and_a_hit_is_recorded(server, cache, tmp_path):
    source = sources.chat(
        server.answer(answer("Hi")).model(), "?", cache=cache, record=tmp_path / "run.jsonl"
    )
    result(source), result(source)
    for path in (*cache.iterdir(), tmp_path / "run.jsonl"):
        assert result(replay(path, speed=None)).message.text == "Hi"


def ask_cached(model, cache):
    end = result(sources.chat(model, "?", cache=cache))
    return end.message.text, end.sent


def test_scripted_models_share_entries_only_if_their_scripts_are_equal(cache):
    answers = [ask_cached(sources.fake([text]), cache) for text in ("One.", "Two.", "One.")]
    assert answers == [("One.", True), ("Two.", True), ("One.", False)]


def test_a_script_with_a_function_has_entries_of_its_own(cache):
    one, two = (sources.fake(lambda _, text=text: text) for text in ("One.", "Two."))
    answers = [ask_cached(model, cache) for model in (one, two, one)]
    assert answers == [("One.", True), ("Two.", True), ("One.", False)]


def test_a_recorded_model_has_entries_of_its_own(cache, tmp_path):
    for text in ("One.", "Two."):
        result(sources.chat(sources.fake(text), "?", record=tmp_path / text))
        assert ask_cached(sources.recorded(tmp_path / text, speed=None), cache) == (text, True)
