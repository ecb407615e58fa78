import sys
from decimal import Decimal

from rxllm import Cost, ErrorInfo, Message, StepEnd
from rxllm.render.progress import Progress, open_bar


def after(*ends, total=None):
    progress = Progress(total=total)
    for end in ends:
        progress = progress.after(end, 2)
    return progress


def ending(status, **fields):
    return StepEnd(status, Message("assistant"), **fields)


def failure(kind, message):
    return ending("failed", error=ErrorInfo(kind, message))


def test_it_says_why_prompts_went_wrong():
    progress = after(
        failure("auth", "First."),
        ending("completed", sent=False),
        failure("auth", "Second."),
        ending("incomplete", reason="length", total_cost=Cost(total=Decimal("0.5"))),
        ending("cancelled", reason="budget"),
    )
    assert str(progress) == (
        "5 done, 1 cached, 2 failed (auth), 1 incomplete (length), 1 cancelled (budget), $0.5000, 2 s"
    )
    assert progress.problems[0].first_message == "First."


def test_reasons_without_end_are_counted_together():
    problems = after(*(ending("incomplete", reason=f"reason {n}") for n in range(100))).problems
    assert (len(problems), str(problems[-1])) == (21, "80 incomplete (other)")


async def test_a_terminal_gets_one_bar_and_each_kind_of_error_once_as_plain_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bar, bad = await open_bar(Progress(total=4), False), failure("auth", "No\n\x1b[2Jkey.")
    bar.update(after(bad, total=4))
    bar.close(after(bad, bad, total=4))
    written = capsys.readouterr().err
    assert written.count("auth: No \\x1b[2Jkey.\n") == 1
    assert "1 of 4, 1 failed (auth), 2 s, 00:06 left" in written
    assert written.rpartition("\r")[2].strip().split("|")[::2] == ["50%", " 2 of 4, 2 failed (auth), 2 s"]


async def test_a_log_gets_a_line_every_five_seconds(capsys):
    bar = await open_bar(Progress(), True)
    for seconds in range(8):
        bar.update(Progress(done=seconds, seconds=seconds))
    assert capsys.readouterr().err == "0 done, 0 s\n5 done, 5 s\n"
