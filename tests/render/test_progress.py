import sys
from decimal import Decimal
from types import SimpleNamespace

from rxllm import Cost
from rxllm.render.progress import Progress, ProgressBar


def test_a_terminal_gets_one_line_that_is_redrawn_at_a_bounded_rate(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "50")
    bar = ProgressBar(wanted=False)
    for done, seconds in ((1, 1), (2, 1.01), (3, 2)):
        bar.update(Progress(total=4, done=done, seconds=seconds))
    bar.close(Progress(total=4, done=4, cached=1, cost=Cost(total=Decimal("0.5")), seconds=2))
    assert capsys.readouterr().err.split("\r") == [
        "",
        "[#####               ] 1 of 4, 1 s               ",
        "[###############     ] 3 of 4, 2 s               ",
        "[####################] 4 of 4, 1 cached, $0.5000,\n",
    ]


def test_a_notebook_gets_one_output_that_is_updated(monkeypatch):
    import IPython

    from rxllm.render.notebook import cell

    frames = []
    handle = SimpleNamespace(update=lambda bundle, raw: frames.append(bundle["text/html"]))
    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=True, execution_count=1))
    monkeypatch.setattr(cell, "display", lambda *_, **__: handle)
    bar = ProgressBar(wanted=False)
    bar.update(Progress(done=1200))
    bar.close(Progress(total=2, done=2))
    assert frames == [
        "<div>1,200 done, 0 s</div>",
        '<div><progress value="2" max="2"></progress> 2 of 2, 0 s</div>',
    ]
