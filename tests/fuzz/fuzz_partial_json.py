"""Coverage-guided fuzzing of partial JSON against the final parse. It needs `pip install atheris`.

python -m tests.fuzz.fuzz_partial_json -max_total_time=120 -max_len=128
"""

import sys

import atheris

with atheris.instrument_imports(include=["rxllm.parsing", "rxllm.protocol"]):
    from tests.parsing.json_oracle import check_any_text

from tests.support.streams import split

# The fuzzer cannot see into regular expressions, so some bytes stand for whole words.
WORDS = dict(enumerate(["\\ud83d", "\\ude00", "\ud83d", "\ude00", "\\u00", '{"a":', "true", "null"], 0x80))


def one_input(data):
    if data:
        check_any_text(split(data[1:].decode("latin-1").translate(WORDS), data[0] % 16 + 1))


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
