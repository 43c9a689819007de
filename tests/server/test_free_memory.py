import platform

import psutil
import pytest

from voice_server.server.free_memory import FreeMemory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_memory_goes_back_to_the_system_only_once_a_busy_spell_is_over():
    blocks = [bytearray(b"x") * 50_000 for _ in range(2000)]
    pins = blocks[::20]  # so that the heap cannot simply shrink
    blocks.clear()
    memory, before = FreeMemory(), psutil.Process().memory_info().rss

    def returned_after(*counts):
        for count in counts:
            memory.note_calls(count)
        return before - psutil.Process().memory_info().rss > 40 * 2**20

    assert [returned_after(1, 0), returned_after(10, 1), returned_after(0)] == [False, False, True] and pins
