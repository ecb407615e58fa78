"""The Responses API's background mode."""

from urllib.parse import quote

from rxllm.protocol.fragments import Frame
from rxllm.protocol.json import JsonError, loads
from rxllm.wires.deferral import Progress
from rxllm.wires.openai_responses.response import ENDINGS


class ResponsesDeferral:
    """The `Deferral` of the openai-responses wire."""

    def stream_path(self, response_id: str, after: int | None) -> str:
        cursor = "" if after is None else f"&starting_after={after}"
        return f"{self.status_path(response_id)}?stream=true{cursor}"

    def status_path(self, response_id: str) -> str:
        # The id must stay one segment of the path, and an HTTP client would resolve one of only dots.
        segment = quote(response_id, safe="", errors="replace")
        return f"/responses/{segment if segment.strip('.') else segment + '_'}"

    def cancel_path(self, response_id: str) -> str:
        return f"{self.status_path(response_id)}/cancel"

    def read(self, frame: Frame, max_depth: int) -> Progress:
        if frame.data.strip() == "[DONE]":  # a gateway adds it when its own connection ends, for any reason
            return Progress(None)
        try:
            document = loads(frame.data, max_depth)
        except JsonError:
            return Progress(frame)
        if not isinstance(document, dict):
            return Progress(frame)
        if frame.whole_body and "output" in document:
            if document.get("status") in ("queued", "in_progress"):
                return Progress(None, _id_of(document))
            # As a last event, it adds only the output that the earlier events lacked.
            ending = Frame(f'{{"type":"response.done","response":{frame.data}}}')
            return Progress(ending, _id_of(document), is_last=True)
        sequence = document.get("sequence_number")
        return Progress(
            frame,
            _id_of(document.get("response")),
            sequence if type(sequence) is int else None,
            str(document.get("type") or frame.event) in ENDINGS,
        )


def _id_of(response: object) -> str | None:
    id = response.get("id") if isinstance(response, dict) else None
    return id if id and isinstance(id, str) else None
