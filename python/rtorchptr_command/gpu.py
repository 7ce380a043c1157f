"""`rtorchptr doctor --gpu`: what the package promises on a GPU, tried on this one in a few seconds.

Each check raises if the promise is broken.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import rtorchptr as rp
import torch

SIZE = 1 << 16
# About a twentieth of a second, in the GPU's cycles.
DELAY = 100_000_000


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)


def _lent(on_free: Callable[[], object]) -> torch.Tensor:
    """Ones on the GPU, with a callback for their release."""
    data = rp.DataPtr(torch.ones(SIZE, dtype=torch.uint8, device="cuda"), on_free=on_free)
    return rp.TensorPtr.from_storage(rp.StoragePtr.from_data_ptr(data), torch.uint8, SIZE).tensor()


def _busy_stream() -> torch.cuda.Stream:
    """One whose next work has to wait, and comes after what the current one has."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY)
    return stream


def _release_waits(let_go: Callable[[list[torch.Tensor], torch.cuda.Stream], object]) -> None:
    done, seen = torch.cuda.Event(), list[bool]()
    tensors = [_lent(lambda: seen.append(done.query()))]
    done.record(stream := _busy_stream())
    let_go(tensors, stream)
    tensors.clear()
    rp.flush(timeout=30)
    _require(seen == [True], f"the memory was released {'too early' if seen else 'not at all'}")


def recorded_stream() -> None:
    _release_waits(lambda tensors, stream: tensors[0].record_stream(stream))


def drop_on_a_stream() -> None:
    def let_go(tensors: list[torch.Tensor], stream: torch.cuda.Stream) -> None:
        with torch.cuda.stream(stream):
            tensors.clear()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(_release_waits, let_go).result()


def pinned_copies() -> None:
    buffer = rp.cuda.pinned_empty(SIZE, dtype=torch.uint8).fill_(1)
    with torch.cuda.stream(_busy_stream()):
        sent = buffer.to("cuda", non_blocking=True)
        rp.StoragePtr(buffer).fill(2)
        _require(sent.cpu().eq(1).all(), "a write did not wait for the copy that was in flight")


def graph_capture() -> None:
    seen, graph, out = list[bool](), torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    tensor = _lent(lambda: seen.append(True))
    with torch.cuda.graph(graph):
        out.fill_(3)
        del tensor
    graph.replay()
    rp.flush(timeout=30)
    _require(seen and out.item() == 3, "a release during a capture broke the graph, or was lost")


def copy_checker() -> None:
    def is_reported(wait: Callable[[], object]) -> bool:
        try:
            with rp.cuda.check_copies():
                (buffer := torch.ones(SIZE, pin_memory=True)).to("cuda", non_blocking=True)
                wait()
                buffer.numpy()[0] = 2
        except BufferError:
            return True
        return False

    _require(is_reported(lambda: None), "a race was missed")
    _require(not is_reported(torch.cuda.synchronize), "a race was reported after a wait")


def holders() -> None:
    kept = torch.ones(SIZE, device="cuda")
    rows = [it for it in rp.memory.snapshot().holders if it.device.startswith("cuda")]
    _require(any("kept" in it.path and it.nbytes == kept.nbytes for it in rows), "one was missed")


def forked_child() -> None:
    tensors = [_lent(lambda: None), rp.cuda.pinned_empty(1)]
    if not (child := os.fork()):
        status = 1
        try:
            tensors.clear()
            status = int(rp.wrap(bytearray(1)).item())
        finally:
            os._exit(status)
    _require(os.waitpid(child, 0)[1] == 0, "it could not drop a tensor, or wrap one")


CHECKS = [
    recorded_stream,
    drop_on_a_stream,
    pinned_copies,
    graph_capture,
    copy_checker,
    holders,
    forked_child,
]
