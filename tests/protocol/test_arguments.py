import pytest

from rxllm.protocol.arguments import read_call


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("", {}),
        (" null ", {}),
        ('{"a": "x\ny\t\x00"}', {"a": "x\ny\t\x00"}),
        (r'{"a": "C:\src\users"}', {"a": r"C:\src\users"}),
        (r'{"a": "\d+ \"\\n\u00e9"}', {"a": '\\d+ "\\né'}),
        (r'{"a": "C:\src", "b": "x\ny"}', {"a": r"C:\src", "b": "x\ny"}),
        (r'{"a": "\ud83d\ude00 \ud83d"}', {"a": "😀 \ufffd"}),
        ('{"a": "\ud83d\ude00 \ud83d"}', {"a": "😀 \ufffd"}),
        ('{"a": 123456789012345678901234567890}', {"a": 123456789012345678901234567890}),
    ],
    ids=ascii,
)
def test_valid(text, arguments):
    call = read_call("id", "name", text)
    assert (call.arguments, call.arguments_text, call.error) == (arguments, text, None)


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "cut',
        '{"a": 1',
        '{"a": "C:\\"}',
        '{"a": 1,}',
        "{'a': 1}",
        '{"a": NaN}',
        '{"a": 1} x',
        '{"a": 1 /* why */}',
        "[1]",
        '"text"',
        '{"a":' * 201 + "1" + "}" * 201,
    ],
    ids=lambda text: text[:20],
)
def test_nothing_else_is_repaired(text):
    call = read_call("id", "name", text)
    assert call.arguments is None
    assert call.error.startswith("The arguments are not")


@pytest.mark.parametrize("letter", "ntrbf")
def test_a_stray_backslash_beside_an_escape_is_ambiguous(letter):
    call = read_call("id", "name", f'{{"a": "C:\\{letter}ew\\src"}}')
    assert call.arguments is None
    assert "the string at character 6 is ambiguous" in call.error
