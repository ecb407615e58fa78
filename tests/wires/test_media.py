import pytest

from rxllm import File, Image, Message, MisuseError, ToolCall, ToolResult, normalize
from rxllm.wires import Request, get_wire
from rxllm.wires.media import as_what_it_holds


@pytest.mark.parametrize(
    ("url", "data"),
    [
        ("data:application/zip;base64,++++YWJj", b"\xfb\xef\xbeabc"),
        ("data:application/zip;base64,----YWJj", b"\xfb\xef\xbeabc"),
        ("data:application/zip;base64,%2B%2B%2B%2BYWJj", b"\xfb\xef\xbeabc"),
        ("DATA:application/zip;BASE64,YQ", b"a"),
        ("data:text/plain,High%20tide", b"High tide"),
    ],
)
def test_a_data_url_gives_exactly_its_bytes(url, data):
    part = as_what_it_holds(File(url=url))
    assert (part.data, part.url) == (data, None)


def test_a_damaged_data_url_is_refused():
    with pytest.raises(MisuseError, match="not base64"):
        as_what_it_holds(Image(url="data:image/png;base64,YW!?*&Jj"))


@pytest.mark.parametrize("wire", ["anthropic", "openai-chat", "openai-responses", "cohere", "ollama"])
@pytest.mark.parametrize(
    ("encoding", "media_type"),
    [
        ("utf-16", "text/csv"),
        ("latin-1", "text/csv; charset=ISO-8859-1"),
        ("cp1252", 'Text/Plain ; Charset="windows-1252"'),
        ("utf-8-sig", "text/csv; charset=iso-8859-1"),
        ("utf-8", "application/json; charset=unheard-of"),
    ],
)
def test_a_text_file_is_read_in_its_own_encoding(wire, encoding, media_type):
    asking = Message.user("Where?", File("Zürich".encode(encoding), media_type))
    body = get_wire(wire).encode(Request(model="m", transcript=normalize(asking))).body
    assert "Zürich" in str(body)


def test_a_text_file_in_an_unknown_encoding_is_refused_by_name():
    asking = Message.user("Where?", File("Zürich".encode("cp1252"), "text/csv", name="ports.csv"))
    with pytest.raises(MisuseError, match=r"ports\.csv is not valid utf-8.*charset=windows-1252"):
        get_wire("anthropic").encode(Request(model="m", transcript=normalize(asking)))


def test_such_a_file_from_a_tool_is_left_out_with_a_note():
    result = ToolResult("c1", "Here.", "read", attachments=(File("Zürich".encode("cp1252"), "text/csv"),))
    transcript = normalize(["Where?", Message.assistant(ToolCall("c1", "read", {})), Message.tool(result)])
    body = get_wire("anthropic").encode(Request(model="m", transcript=transcript)).body
    assert "text/csv was left out: its text is in an unknown encoding" in str(body)
