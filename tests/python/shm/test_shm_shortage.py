"""Nothing is lost or pinned when a fork or a lack of descriptors comes in the middle of a call."""

import os
import threading

import pytest
import rtorchptr as rp
from shm_support import PATIENCE, MiB, filled, in_child, running, use_up_descriptors
from support import isolated


def put_shared(queue):
    queue.put(rp.shm.empty(2).fill_(7))


@isolated
def test_an_item_stays_queued_until_there_are_descriptors_for_its_arena():
    queue, refusals = rp.shm.Queue(capacity="1MiB"), 0
    in_child(put_shared, queue)
    spare = use_up_descriptors()
    while queue.qsize():
        try:
            received = queue.get(timeout=0)
        except OSError:
            refusals += 1
            os.close(spare.pop())
    assert received.tolist() == [7, 7] and refusals >= 3


@pytest.mark.not_under_memcheck
def test_a_child_does_not_hold_what_another_thread_was_putting():
    queue, item, go = rp.shm.Queue(capacity="64MiB"), filled(40 * MiB, 1), os.pipe()
    putter = threading.Thread(target=queue.put, args=(item,))
    # It keeps the GIL until it is copying, which takes far longer than coming to the fork.
    putter.start()
    with running(os.read, go[0], 1):
        putter.join()
        try:
            queue.get(timeout=PATIENCE)
            queue.put(item, timeout=0)
        finally:
            os.write(go[1], b".")
    assert queue.qsize() == 1
    for end in go:
        os.close(end)
