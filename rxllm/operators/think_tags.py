import re

from rxllm.operators.rewriting import Edit, NotOfAPart, Rewriting, Shown
from rxllm.protocol.errors import MisuseError
from rxllm.protocol.events import ContentStart, Event, StepStart
from rxllm.protocol.parts import Part, Reasoning, Text
from rxllm.runtime.naming import in_specs
from rxllm.runtime.stream import Operator, operator
from rxllm.text.patterns import Pattern
from rxllm.text.scanner import Scanner, Stretch


@in_specs("operator", "tag", "starts_open")
def split_think_tags(tag: str = "think", *, starts_open: bool = False) -> Operator[Event, Event]:
    """Turns the text between `<think>` and `</think>` into reasoning parts.

    Args:
        tag: The tag's bare name.
        starts_open: Set it if the model's chat template puts the opening tag in the prompt.

    Example:
        ```python
        from rxllm import operators as ops, sinks, sources

        answer = sources.chat(sources.fake("<think>Two and two.</think>Four."), "2 + 2?")
        message = await answer.pipe(ops.split_think_tags(), sinks.final_message())
        assert (message.reasoning, message.text) == ("Two and two.", "Four.")
        ```
    """
    if not re.fullmatch(r"[\w:-]+", tag):
        raise MisuseError(f'A tag is a bare name, such as "think", not {tag!r}.')
    tags = Pattern(f"</?{tag}>")
    return operator(lambda: _Splitting(tags, starts_open))


class _Splitting(Rewriting):
    def __init__(self, tags: Pattern, starts_open: bool) -> None:
        super().__init__(tags, starts_open)
        self.tags, self._starts_open = tags, starts_open
        self.thinking = starts_open  # it lasts from one text part of a step to the next
        self.answered = False

    def rewrite(self, event: NotOfAPart) -> Event:
        if type(event) is StepStart:
            self.thinking, self.answered = self._starts_open, False
        return event

    def edit(self, start: ContentStart) -> Edit:
        if start.content_type == "text":
            return _Split(self)
        if start.content_type == "reasoning" and not self.parts:
            self.thinking = False  # the server has split it out already
        return Shown(self, start)


class _Split(Edit):
    """Splits one text part into text and reasoning. A part starts only once it has more than white space."""

    def __init__(self, stage: _Splitting) -> None:
        self._stage = stage
        self._scanner = Scanner([stage.tags])
        self._shown: Shown | None = None
        self._blank: list[str] = []
        self._after_tag = stage.thinking

    def feed(self, delta: str) -> None:
        self._read(self._scanner.feed(delta))

    def release(self) -> None:
        self._read(self._scanner.feed("", last=True))
        if not self._shown and not self._after_tag:
            self._open().show("".join(self._blank))

    def end(self, part: Part) -> None:
        assert isinstance(part, Text)
        self.release()
        if self._stage.thinking:
            self._close()
        if shown := self._shown:
            shown.close_rest(part)

    def _read(self, stretches: list[Stretch]) -> None:
        stage = self._stage
        for kind, text in stretches:
            opening = not text.startswith("</")
            switches = opening != stage.thinking
            # A model may write the opening tag although its chat template has written one already.
            is_redundant = opening and not self._shown
            if kind == "match" and (switches or is_redundant):
                self._close()
                stage.thinking, self._after_tag = opening, True
            elif self._shown:
                self._shown.show(text)
            else:
                self._blank.append(text)
                if not text.isspace():
                    self._begin("".join(self._blank))

    def _begin(self, text: str) -> None:
        # Space after a tag is only layout, unless it parts two stretches of the answer.
        stage = self._stage
        if self._after_tag and (stage.thinking or not stage.answered):
            text = text.lstrip("\r\n")
        stage.answered = stage.answered or not stage.thinking
        self._open().show(text)

    def _open(self) -> Shown:
        self._shown = Shown(self._stage, ContentStart(0, "reasoning" if self._stage.thinking else "text"))
        return self._shown

    def _close(self) -> None:
        if shown := self._shown:
            shown.close_new(Reasoning(shown.text) if self._stage.thinking else Text(shown.text))
        self._shown, self._blank = None, []
