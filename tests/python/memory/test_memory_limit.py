from concurrent.futures import ThreadPoolExecutor

import pytest
import rtorchptr as rp
import torch
from memory_support import MIB, block, installed, live  # noqa: F401

memory = rp.memory


def test_a_limit_empties_the_cache_raises_and_ends(installed):  # noqa: F811
    limit = live() + 8 * MIB
    with memory.limit(limit):
        kept = block(6 * MIB)
        block(2 * MIB)
        assert memory.stats().cached_bytes >= 2 * MIB
        with pytest.raises(torch.OutOfMemoryError) as raised:
            block(3 * MIB)
        assert memory.stats().cached_bytes == 0
        expected = f"3 MiB would pass the limit of {memory.format_size(limit)}, with "
        assert f"{expected}{memory.format_size(live())} live" in str(raised.value)
        del kept
        block(8 * MIB)
    block(9 * MIB)


def test_the_smallest_holds_on_every_thread_with_nothing_installed():
    base = live()
    with memory.limit(base + 4 * MIB):
        with memory.limit("1 TB"), ThreadPoolExecutor() as pool:
            assert isinstance(pool.submit(block, 5 * MIB).exception(), torch.OutOfMemoryError)
        with memory.limit(base + MIB), pytest.raises(torch.OutOfMemoryError):
            block(2 * MIB)
        block(2 * MIB)
        assert memory.stats().limit_bytes == base + 4 * MIB
    outside = block(MIB)
    assert (memory.stats().limit_bytes, live(), len(outside)) == (None, base, MIB)


def test_racing_threads_get_exactly_what_fits():
    with memory.limit(live() + 10 * MIB), ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(block, MIB) for _ in range(40)]
        assert sum(attempt.exception() is None for attempt in attempts) == 10


def test_a_lasting_limit_can_be_raised_and_lifted(installed):  # noqa: F811
    memory.set_limit(live() + MIB)
    with pytest.raises(torch.OutOfMemoryError):
        block(2 * MIB)
    memory.set_limit(live() + 2 * MIB)
    block(2 * MIB)
    memory.set_limit(None)
    block(3 * MIB)


def test_a_limit_decorates_a_function():
    limited = memory.limit(live() + MIB)(block)
    assert len(limited(MIB)) == MIB
    with pytest.raises(torch.OutOfMemoryError):
        limited(MIB + 1)


@pytest.mark.not_under_memcheck
def test_a_model_that_runs_out_can_go_on():
    model, images = torch.nn.Conv2d(8, 64, 3), torch.randn(4, 8, 64, 64)
    expected = model(images)
    for room in range(0, 4 * MIB, MIB // 2):
        with memory.limit(live() + room), pytest.raises(torch.OutOfMemoryError):
            model(images).sum().backward()
    assert torch.equal(model(images), expected)


@pytest.mark.not_under_memcheck
@pytest.mark.parametrize("nbytes", [50_000, 8 * MIB])
def test_the_resident_limit_holds_even_for_untouched_tensors(nbytes):
    memory.trim()
    limit, kept = memory.stats().resident_bytes + 64 * MIB, []
    with memory.limit(resident=limit):
        with pytest.raises(torch.OutOfMemoryError, match="on resident memory"):
            while len(kept) * nbytes < 1024 * MIB:
                kept.append(block(nbytes))
        for tensor in kept:
            tensor.zero_()
        assert limit - 16 * MIB < memory.stats().resident_bytes < limit + 8 * MIB
        del tensor
        kept.clear()
        block(32 * MIB)


@pytest.mark.parametrize(
    ("size", "nbytes"),
    [
        ("512M", 512_000_000),
        ("1.5 GB", 1_500_000_000),
        ("2gib", 2 << 30),
        (" 4.35 mb ", 4_350_000),
        (".5Ki", 512),
        ("16 bytes", 16),
        ("1e9", 10**9),
        ("0", 0),
        (4096, 4096),
        (2e9, 2_000_000_000),
    ],
)
def test_sizes_read_as_people_type_them(size, nbytes):
    assert memory.parse_size(size) == nbytes


@pytest.mark.parametrize(
    "size",
    [
        *["", "GB", ".", "-1G", "+1G", "1.5", "1..5G", "1,5G", "2 G B", "2GiBs", "nan"],
        *[
            "8EiB",
            "9" * 50,
            "1\xe9",
            "\ud800",
            -1,
            2**63,
            2**200,
            1.5,
            float("inf"),
            True,
            None,
            [],
        ],
    ],
    ids=ascii,
)
def test_anything_else_is_a_value_error(size):
    with pytest.raises(ValueError, match="size"):
        memory.limit(size)


def test_sizes_print_for_people():
    printed = map(memory.format_size, [0, 1, 1023, 1024, 1290, 64 * MIB, 123_456_789])
    assert ", ".join(printed) == "0 bytes, 1 byte, 1023 bytes, 1 KiB, 1.26 KiB, 64 MiB, 117.7 MiB"


def test_a_function_that_returns_before_it_runs_cannot_be_decorated():
    async def handler():
        pass

    for deferred in handler, lambda: (yield):
        with pytest.raises(TypeError, match="would end before"):
            rp.memory.limit("1GiB")(deferred)
