"""`wrap` of a read-only numpy array, inside a function that `torch.compile` traces."""

import functools
import sys

import numpy as np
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


def only_if_bytes(data):
    return 2 * (rp.wrap(data) if isinstance(data, bytes) else torch.from_numpy(data))


def owned():
    array = np.ones(4, np.float32)
    array.flags.writeable = False
    return array


def over_bytes():
    return np.frombuffer(owned().tobytes(), np.float32)


@isolated
def test_a_read_only_array_stays_as_it_was():
    assert "torch._dynamo" not in sys.modules
    by = torch.tensor(2.0)
    for function, first in [
        (directly, owned()),
        (by_another_name, np.ones(4, np.float32)),
        (in_a_comprehension, owned()),
        (through_a_function, owned()),
        (through_a_method, owned()),
        (through_a_method, over_bytes()),
        (of_a_view_from_another_frame, np.ones(4, np.float32)),
        (through_a_partial, np.ones(4, np.float32)),
    ]:
        torch.compiler.reset()
        compiled = torch.compile(function, backend="eager")
        for array in [first, owned(), over_bytes()]:
            is_writable = array.flags.writeable
            assert torch.equal(compiled(array, by), function(owned(), by))
            assert array.flags.writeable == is_writable == (array.sum() > 4)

    # A whole graph is traced as ever.
    double, array = torch.compile(only_if_bytes, backend="eager", fullgraph=True), owned()
    assert double(array).sum() == double(np.ones(4, np.float32)).sum() == 8
    assert not array.flags.writeable
