"""Where the queue and the loader must do all that torch's do, and `List`."""

import multiprocessing
import os
import pickle
import re
import resource
import time
from importlib.util import find_spec
from pathlib import Path
from queue import Full

import pytest
import rtorchptr as rp
import torch
from shm_support import FORK, PATIENCE, MiB, arena_of, finish, in_child, start, tighten
from support import isolated


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: {"row": it[1:]}, torch.nn.Parameter])
def test_torchs_shared_tensor_stays_shared(wrap):
    queue, tensor = rp.shm.Queue(), torch.zeros(2).share_memory_()
    queue.put(wrap(tensor))
    item = queue.get()
    (item["row"] if isinstance(item, dict) else item).detach().add_(1)
    assert tensor[1] == 1


def test_it_arrives_though_its_sender_has_ended():
    queue = rp.shm.Queue()
    in_child(lambda: queue.put(torch.arange(3).share_memory_()))
    assert queue.get().tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_tensor_keeps_requires_grad(layout):
    (queue := rp.shm.Queue()).put(torch.eye(3).to_sparse(layout=layout).requires_grad_())
    assert (got := queue.get()).requires_grad and got.is_leaf and got.layout == layout


# There `ulimit -v` makes the arena too small for these.
@pytest.mark.not_under_memcheck
def test_by_default_only_what_is_queued_is_bounded():
    queue, kept = rp.shm.Queue(), []
    for _ in range(5):
        queue.put(queue.empty_tensor(600 * MiB, torch.uint8, timeout=0), timeout=0)
        kept.append(queue.get())
    queue.put(queue.empty_tensor(1200 * MiB, torch.uint8), timeout=0)
    with pytest.raises(Full, match="1 GiB that may be queued"):
        queue.put(torch.ones(1), timeout=0)


@pytest.mark.not_under_memcheck
@pytest.mark.parametrize(
    ("limit", "nbytes"), [(resource.RLIMIT_AS, 3000 * MiB), (resource.RLIMIT_FSIZE, 400 * MiB)]
)
def test_what_overflows_a_small_arena_counts_as_queued(limit, nbytes):
    def fill():
        item = torch.empty(100 * MiB, dtype=torch.uint8)
        tighten(limit, nbytes)
        queue = rp.shm.Queue()
        for room in 10, 1:
            for _ in range(room):
                queue.put(item, timeout=0)
            with pytest.raises(Full, match="1000 MiB is in 10 queued items"):
                queue.put(item, timeout=0)
            queue.get()
        for _ in range(8):
            queue.get()
        queue.put(item, timeout=0)

    in_child(fill)


def test_large_bytes_arrive_whole():
    item = {
        "text": "é" * 200_000,
        "image": os.urandom(MiB),
        "tensor": torch.ones(2),
        "more": [bytearray(MiB), 1],
    }
    (queue := rp.shm.Queue()).put(item)
    got = queue.get()
    assert got.pop("tensor").equal(item.pop("tensor")) and got == item


def result(value):
    return rp.shm.empty(4).fill_(value)


@pytest.mark.not_under_memcheck
def test_a_result_outlives_the_pools_worker_that_made_it():
    with FORK.Pool(1, maxtasksperchild=1) as pool:
        assert [it[0] for it in pool.map_async(result, range(10), 1).get(PATIENCE)] == list(
            range(10)
        )


@isolated
def test_a_process_that_closes_its_descriptors_keeps_its_tensors_and_its_files():
    import tempfile

    queue, folder = rp.shm.Queue(capacity="4MiB"), tempfile.TemporaryDirectory()
    queue.put(torch.full((MiB // 4,), 7.0))
    kept, spare = queue.get(), rp.shm.Queue()
    spare.put(torch.ones(2 * MiB)), spare.get()
    ends = [rp.shm.listen(f"{folder.name}/l"), rp.shm.connect(f"{folder.name}/l")]
    ends += [rp.shm.Publisher(f"{folder.name}/w"), rp.shm.Subscriber(f"{folder.name}/w")]

    def overfill(queue):
        time.sleep(1)
        with pytest.raises(Full):
            queue.put(torch.full((900_000,), 9.0), timeout=1)

    other = start(overfill, queue)
    os.closerange(3, 256)
    files = [open(f"{folder.name}/{it}", "wb+", buffering=0) for it in range(40)]  # noqa: SIM115
    [it.write(b"x" * 8 * MiB) for it in files]
    # The sweep comes after two seconds.
    assert os.waitpid(other.pid, 0)[1] == 0 and not time.sleep(1.5)
    del queue, spare, ends
    assert kept.eq(7).all() and all(
        os.pread(it.fileno(), 9 * MiB, 0) == b"x" * 8 * MiB for it in files
    )
    folder.cleanup()
    os._exit(0)


def is_in_dev_shm(tensor):
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if "/dev/shm/" in line]
    return any(int(a, 16) <= tensor.data_ptr() < int(b, 16) for a, b in spans)


@pytest.mark.not_under_memcheck
@pytest.mark.filterwarnings("ignore")
def test_graphs_are_collated_into_the_arena():
    geometric = pytest.importorskip("torch_geometric")
    edges = torch.tensor([[0, 1], [1, 0]])
    graphs = [geometric.data.Data(x=torch.rand(5, 8), edge_index=edges) for _ in range(6)]
    with rp.shm.patch_dataloader():
        batches = list(geometric.loader.DataLoader(graphs, batch_size=2, num_workers=1))
    for ours, theirs in zip(
        batches, geometric.loader.DataLoader(graphs, batch_size=2), strict=True
    ):
        torch.testing.assert_close(ours.to_dict(), theirs.to_dict())
        assert not any(map(is_in_dev_shm, ours.to_dict().values()))


@pytest.mark.not_under_memcheck
@pytest.mark.filterwarnings("ignore")
def test_a_stateful_loader_uses_the_arena_and_resumes():
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    before, after = (
        stateful.StatefulDataLoader(torch.arange(8), batch_size=2, num_workers=2) for _ in "ab"
    )
    with rp.shm.patch_dataloader():
        first = next(iter(before))
        after.load_state_dict(before.state_dict())
        batches = [first, *after]
    assert torch.cat(batches).tolist() == list(range(8)) and not any(map(is_in_dev_shm, batches))
    assert after.multiprocessing_context is None


def test_a_list_is_a_sequence():
    items = ["é", None, {"boxes": [1, 2]}, b""]
    shared = rp.shm.List(iter(items))
    assert (
        list(shared) == items
        and shared[::-2] == items[::-2]
        and shared[torch.tensor(-2)] == items[2]
    )
    assert None in shared and shared.index(b"") == 3 and not rp.shm.List([])
    assert list(pickle.loads(pickle.dumps(shared))) == items
    for index in 4, -5:
        with pytest.raises(IndexError, match="within 4 items"):
            shared[index]


def read_all(names):
    def anonymous():
        return (
            int(re.search(r"Private_Dirty: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[1])
            << 10
        )

    before = anonymous()
    assert sum(map(len, names)) == 200 * len(names) and anonymous() - before < 2 * MiB
    assert arena_of(names._tensors[0])


@pytest.mark.not_under_memcheck
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_that_reads_a_list_does_not_grow(method):
    names = rp.shm.List(f"{it:0200}" for it in range(200_000))
    (worker := multiprocessing.get_context(method).Process(target=read_all, args=[names])).start()
    finish(worker)


def test_a_queue_takes_thousands_of_shared_tensors_from_each_producer_in_turn():
    def produce(values):
        for value in values:
            queue.put(result(value), timeout=0), queue.put(value)

    queue = rp.shm.Queue()
    produce(range(1500)), in_child(produce, range(1500, 3000)), produce(range(3000, 3100))
    assert all(queue.get()[0] == queue.get() == value for value in range(3100))
    produce([7])
    assert queue.get()[0] == 7


def test_a_column_does_not_take_the_memory_of_its_table():
    queue, table = rp.shm.Queue(), torch.rand(2000, 1000)
    queue.put((table[:, 5], table[:3, 5], table[::2, ::2]))
    column, top, _ = queue.get()
    assert torch.equal(column, table[:, 5]) and column.data_ptr() == top.data_ptr()
    queue.put(table[:, 5])
    assert queue.get().untyped_storage().nbytes() < 2 * 8000


@isolated
def test_a_daemon_that_closes_its_descriptors_before_it_forks_keeps_its_tensors():
    def daemonise():
        kept = queue.get()
        os.closerange(max(*go, *answer) + 1, 1024)
        if not os.fork():
            os.read(go[0], 1)
            os.write(answer[1], bytes([int(kept.numpy().max())]))
        os._exit(0)

    go, answer, queue = os.pipe(), os.pipe(), rp.shm.Queue(capacity="16MiB")
    queue.put(torch.full((MiB,), 3.0))
    if not (child := os.fork()):
        daemonise()
    os.waitpid(child, 0)
    with pytest.raises(Full):
        for _ in range(4):
            queue.put(torch.full((MiB,), 9.0), timeout=0.2)
    os.write(go[1], b"x")
    assert os.read(answer[0], 1) == b"\3"


@isolated
def test_new_loaders_and_tensors_work_after_the_descriptors_were_closed():
    def epoch():
        # Python's own fork server does not survive that.
        options = {"batch_size": 4, "num_workers": 1, "multiprocessing_context": "fork"}
        return len(list(rp.shm.DataLoader(range(8), **options)))

    _old = epoch(), rp.shm.empty(1)
    os.closerange(3, 1024)
    (queue := rp.shm.Queue()).put(rp.shm.empty(1).fill_(5))
    assert (epoch(), queue.get().item()) == (2, 5)


@isolated
def test_a_refused_shared_tensor_is_not_kept_and_none_is_copied_for_want_of_descriptors():
    import resource

    queue, descriptors = rp.shm.Queue(1), lambda: len(os.listdir("/proc/self/fd"))
    queue.put(shared := torch.ones(1).share_memory_())
    before = descriptors()
    for _ in range(50):
        with pytest.raises(Full):
            queue.put_nowait(torch.ones(1).share_memory_())
    assert descriptors() < before + 5

    def receive():
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 1024))
        with pytest.raises(OSError):
            queue.get()

    in_child(receive)
    del shared


@pytest.mark.skipif(not find_spec("torchdata"), reason="needs torchdata")
@isolated
def test_a_stateful_loader_uses_its_arenas_again_and_says_what_cannot_be_pickled():
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Stateless(list):
        def state_dict(self):
            return {"state": lambda: 0}

        def load_state_dict(self, _):
            pass

    with rp.shm.patch_dataloader():
        loader = StatefulDataLoader(torch.arange(4), batch_size=4, num_workers=1)
        assert len({arena_of(it) for it in [batch for _ in range(6) for batch in loader]}) <= 2
        for data in [lambda: 0], Stateless([1]):
            with pytest.raises(Exception, match="pickle|local object"):
                list(StatefulDataLoader(data, batch_size=None, num_workers=1))
