"""Sealed files. conda's Pythons are built for a C library too old to have them."""

import ctypes
import fcntl

SHRINK, GROW, WRITE = 2, 4, 8
_CLOEXEC, _ALLOW_SEALING, _ADD_SEALS = 1, 2, 1033


def create():
    fd = ctypes.CDLL(None).memfd_create(b"false", _CLOEXEC | _ALLOW_SEALING)
    assert fd >= 0
    return fd


def seal(file, seals):
    fcntl.fcntl(file, _ADD_SEALS, seals)
