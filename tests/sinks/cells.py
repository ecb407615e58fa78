"""A notebook's cell with no kernel behind it."""

from types import SimpleNamespace

import IPython

from rxllm.render.notebook import cell


class Cell:
    """`outputs` is what it shows, `frames` all of that after each message, and `sent` each message."""

    def __init__(self, monkeypatch):
        self.outputs, self.frames, self.sent = [], [], []
        self.shell = SimpleNamespace(kernel=object(), execution_count=1)
        monkeypatch.setattr(IPython, "get_ipython", lambda: self.shell)
        monkeypatch.setattr(cell, "display", self._display)
        monkeypatch.setattr(cell, "_Silencer", lambda shell, value: None)
        monkeypatch.setattr(cell.CellOutput, "_latest", None)

    def _display(self, bundle, **_):
        at = len(self.outputs)
        self.outputs.append("")

        def update(bundle, **_):
            self.outputs[at] = bundle["text/html"]
            self.sent.append((at, bundle["text/html"]))
            self.frames.append("".join(self.outputs))

        update(bundle)
        return SimpleNamespace(update=update)
