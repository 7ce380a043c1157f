"""The warning that a write has copied a lot of read-only memory."""

import mmap
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import rtorchptr as rp
import torch
from support import isolated

LARGE = 64 << 20


def pages(nbytes=LARGE):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "before torch 2.13")
        return rp.wrap(mmap.mmap(-1, nbytes, prot=mmap.PROT_READ))


def by_torch(tensor):
    tensor[:1].numpy()


def by_us(tensor):
    rp.StoragePtr(tensor).fill(1)


@pytest.mark.parametrize("write", ["by_torch", "by_us"])
@isolated
def test_the_first_large_copy_warns_from_any_thread_and_says_how_to_avoid_it(write):
    def warnings_of(tensor):
        with warnings.catch_warnings(record=True) as said, ThreadPoolExecutor(1) as pool:
            warnings.simplefilter("always")
            pool.submit(globals()[write], tensor).result()
        return said

    assert not warnings_of(pages(1 << 20)) and not warnings_of(
        torch.empty(LARGE // 4)._lazy_clone()
    )
    (warning,) = warnings_of(pages())
    assert "64 MiB" in str(warning.message) and "ACCESS_COPY" in str(warning.message)
    assert warning.category is UserWarning and not warnings_of(pages())
    assert warning.filename == __file__ or write == "by_us"


@isolated
def test_as_an_error_it_comes_from_the_operator_which_has_finished():
    tensor = pages()
    warnings.simplefilter("error")
    with pytest.raises(UserWarning, match="read-only memory"):
        tensor[:2].add_(1)
    assert tensor[:3].tolist() == [1, 1, 0]


@isolated
def test_as_an_error_outside_torch_it_is_unraisable():
    tensor, reported = pages(), []
    sys.unraisablehook = lambda report: reported.append(report.exc_type)
    warnings.simplefilter("error")
    by_us(tensor)
    assert tensor[:1].tolist() == [1] and reported == [UserWarning]
