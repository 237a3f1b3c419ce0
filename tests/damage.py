"""Damages data files, to check that a reader either reads them or names them in its error."""

import contextlib
import random
import resource
import sys

import psutil
import pytest


@contextlib.contextmanager
def memory_cap(extra=200 << 20):
    if sys.platform != "linux":
        pytest.skip("needs Linux's limit on the address space")
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + extra, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def damaged(content, count):
    """Seeded variants: cut off, with changed bytes, with a huge number in the header, longer, and other bytes."""
    draw = random.Random(0)
    for n in range(count):
        variant, place = bytearray(content), draw.randrange(min(len(content), draw.choice([40, 200, 1 << 20])))
        if n % 5 == 0:
            del variant[place:]
        elif n % 5 == 1:
            variant[place] ^= draw.randrange(1, 256)
        elif n % 5 == 2:
            variant[place : place + 4] = draw.choice([b"\xff\xff\xff\xff", b"\x7f\xff\xff\x7f", b"\x20\x00\x20\x00"])
        elif n % 5 == 3:
            variant[place:place] = draw.randbytes(draw.randrange(1, 9))
        else:
            variant[place:] = draw.randbytes(len(content) - place)
        yield bytes(variant)


def assert_read_or_refused_by_name(path, read, count=100):
    read()
    refused = 0
    with memory_cap():
        for variant in damaged(path.read_bytes(), count):
            path.write_bytes(variant)
            try:
                read()
            except ValueError as error:
                assert str(path) in str(error)
                assert not isinstance(error.__context__, MemoryError)
                refused += 1
    assert refused >= count // 5
