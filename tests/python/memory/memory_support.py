"""Helpers of the memory tests."""

import gc
import sys

import pytest
import rtorchptr as rp
import torch

MIB = 2**20


@pytest.fixture
def installed():
    gc.collect()
    rp.memory.install(idle=3600)
    yield
    rp.memory.set_limit(None)
    rp.memory.uninstall()


def block(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8)


def live():
    return rp.memory.stats().live_bytes


def here(offset=0):
    frame = sys._getframe(1)
    return frame.f_code.co_filename, frame.f_lineno + offset


def where(entry):
    return entry.file, entry.line
