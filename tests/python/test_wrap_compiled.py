"""`wrap` of a read-only numpy array, inside a function that `torch.compile` traces."""

import functools
import tempfile
import warnings

import numpy as np
import pytest
import rtorchptr as rp
import torch
from rtorchptr import wrap as renamed
from support import isolated


def directly(array, by):
    return rp.wrap(array).mul_(by + 1)


def by_another_name(array, by):
    return renamed(array[1:]).mul_(by + len(array))


def in_a_comprehension(array, by):
    return sum([rp.wrap(row[None]).mul_(by + 1) for row in array[:2, None]])


def through_a_function(array, by):
    return directly(array.reshape(2, 2), by + 1)


class Scaler:
    def scale(self, array, by):
        return rp.wrap(array).mul_(by)


def through_a_method(array, by):
    return Scaler().scale(array, by + 1)


def tail(array):
    return array[1:]


def of_a_view_from_another_frame(array, by):
    return rp.wrap(tail(array)).mul_(by)


wrap_or_copy = functools.partial(rp.wrap, copy=None)


def through_a_partial(array, by):
    return wrap_or_copy(np.asarray(array)[1:]).mul_(by)


def through_a_tensor(array, by):
    return rp.wrap(torch.from_numpy(array)[1:]).mul_(by)


def owned():
    array = np.ones(4, np.float32)
    array.flags.writeable = False
    return array


def over_bytes():
    return np.frombuffer(owned().tobytes(), np.float32)


def mapped():
    with tempfile.NamedTemporaryFile() as file:
        owned().tofile(file.name)
        return np.memmap(file.name, np.float32, "r")


@isolated
def test_a_read_only_array_stays_as_it_was_in_a_graph_that_was_traced_for_a_writable_one():
    warnings.simplefilter("ignore")
    by = torch.tensor(2.0)
    for function in (
        directly,
        by_another_name,
        in_a_comprehension,
        through_a_function,
        through_a_method,
        of_a_view_from_another_frame,
        through_a_partial,
    ):
        torch.compiler.reset()
        compiled, writable = torch.compile(function, backend="eager"), np.ones(4, np.float32)
        want = compiled(writable, by)
        assert writable.sum() > 4
        for array in owned(), over_bytes(), mapped(), np.asarray(mapped()):
            assert torch.equal(compiled(array, by), want)
            assert array.sum() == 4 and not array.flags.writeable


@isolated
def test_a_read_only_map_is_seen_behind_a_tensor_of_torchs():
    warnings.simplefilter("ignore")
    array = mapped()
    assert through_a_tensor(array, 3).tolist() == [3] * 3 and array.sum() == 4
    kept = rp.wrap(torch.from_numpy(array).numpy())
    with pytest.raises(BufferError):
        array.base.close()
    assert kept.add_(1).sum() == 8 and array.sum() == 4
