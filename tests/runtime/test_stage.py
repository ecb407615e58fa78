import pytest
import reactivex
from reactivex.subject import Subject

from rxllm import Stage, operator, sources


def test_cleanups_run_once_in_reverse_and_before_the_consumer_is_told():
    log = []

    class Tidy(Stage):
        def start(self):
            self.on_close(lambda: log.append("first"))
            self.on_close(lambda: log.append("second"))
            self.connect()

    subscription = (
        reactivex.of(1).pipe(operator(Tidy)).subscribe(log.append, None, lambda: log.append("done"))
    )
    subscription.dispose()
    assert log == [1, "second", "first", "done"]


def test_disposal_unsubscribes_and_silences():
    source, seen = Subject(), []
    subscription = source.pipe(operator(Stage)).subscribe(seen.append)
    source.on_next(1)
    subscription.dispose()
    source.on_next(2)
    assert (seen, source.observers) == ([1], [])


def test_an_exception_in_start_reaches_the_consumer():
    class Broken(Stage):
        def start(self):
            raise KeyError("oops")

    with pytest.raises(KeyError, match="oops"):
        reactivex.never().pipe(operator(Broken)).run()


@pytest.mark.parametrize("name", ["on_delta", "_on_delta", "emit_delta", "_receiver", "_cleanups", "_close"])
def test_a_subclass_may_name_its_helpers_freely(name):
    stage = type("Mine", (Stage,), {name: lambda self, *_: None})
    events = list(sources.chat(sources.fake("one two three"), "Hi").pipe(operator(stage)))
    assert [event.delta for event in events if event.type == "text.delta"] == ["one", " two", " three"]
