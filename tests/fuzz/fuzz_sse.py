"""Coverage-guided fuzzing of the SSE parser against its reference. It needs `pip install atheris`.

python -m tests.fuzz.fuzz_sse -max_total_time=120 -max_len=256
"""

import sys

import atheris

with atheris.instrument_imports(include=["rxllm.parsing.sse", "tests.parsing.sse_oracle"]):
    from tests.parsing.sse_oracle import check

from tests.support.streams import split

# The fuzzer cannot see into regular expressions, so some bytes stand for whole words.
WORDS = dict(enumerate([b"data: ", b"event: ", b"id: ", b"retry: ", b"error: ", b"\n\n", b"\xef\xbb\xbf"], 1))


def one_input(data):
    if len(data) > 2:
        size, limit, *rest = data
        check(split(b"".join(WORDS.get(byte, bytes([byte])) for byte in rest), size + 1), limit + 1)


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
