"""The primitive behind shared limits."""

import asyncio
from time import time

from tests.support import stores

store, redis_server = stores.store, stores.redis_server


async def test_of_many_swaps_from_one_value_only_the_first_is_stored(store):
    before = time()
    replies = await asyncio.gather(*(store.swap("key", b"", b"%d" % n) for n in range(9)))
    assert {value for value, _ in replies} == {b"0"}
    assert before - 1 < replies[0][1] < time() + 1
    assert (await store.swap("key", b"0", b"\x00\xff"))[0] == b"\x00\xff"
    assert ((await store.swap("other", b"", b""))[0], await store.ids()) == (b"", [])
