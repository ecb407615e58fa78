"""One output of the running cell, which can be redrawn from any thread."""

from typing import Any

from IPython.display import display

from rxllm.protocol.json import well_formed


class CellOutput:
    """Create it while its cell runs. Redraws use its display id, so they work while another cell runs."""

    _latest: "CellOutput | None" = None

    def __init__(self, shell: Any, html: str) -> None:
        self._shell = shell
        self._handle = display(_bundle(html, ""), raw=True, display_id=True)  # type: ignore[no-untyped-call]
        self._cell: int = shell.execution_count
        before, CellOutput._latest = CellOutput._latest, self
        # Its place among the outputs that we have made in this cell, from 0.
        self.number: int = before.number + 1 if before and before._cell == self._cell else 0

    @property
    def is_latest(self) -> bool:
        """Whether a new output would follow this one, and not land in another cell or another display."""
        return CellOutput._latest is self and self._shell.execution_count == self._cell

    def redraw(self, html: str, plain: str = "") -> None:
        """Replaces what the output shows. `plain` is for readers that show no HTML."""
        self._handle.update(_bundle(html, plain), raw=True)

    def stands_for(self, value: object) -> None:
        """Keeps `value` from being shown a second time, as the result of this cell."""
        if self._shell.execution_count == self._cell:
            _Silencer(self._shell, value)


def _bundle(html: str, plain: str) -> dict[str, str]:
    return {"text/html": html, "text/plain": well_formed(plain)}


class _Silencer:
    """Hides a cell's result, by taking over its type's display until the next cell or silencer."""

    current: "_Silencer | None" = None

    def __init__(self, shell: Any, value: object) -> None:
        if _Silencer.current:
            _Silencer.current._expire()
        _Silencer.current = self
        self._shell, self._value = shell, value
        self._formatter = shell.display_formatter.ipython_display_formatter
        self._install()
        shell.events.register("pre_run_cell", self._expire)

    def _show(self, value: object) -> None:
        # ipykernel's hook holds a message while it shows a cell's result, and none during display(value).
        is_cell_result = getattr(self._shell.displayhook, "msg", True)
        if value is self._value and is_cell_result:
            return
        self._uninstall()
        try:
            display(value)  # type: ignore[no-untyped-call]
        finally:
            self._install()

    def _install(self) -> None:
        self._previous = self._formatter.for_type(type(self._value), self._show)

    def _uninstall(self) -> None:
        self._formatter.pop(type(self._value), None)
        if self._previous:
            self._formatter.for_type(type(self._value), self._previous)

    def _expire(self, *_: object) -> None:
        _Silencer.current = None
        self._shell.events.unregister("pre_run_cell", self._expire)
        self._uninstall()
