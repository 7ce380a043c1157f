"""The kernels of `examples/ranking-kernels`."""

import importlib

import pytest
import torch

pytestmark = [pytest.mark.cargo, pytest.mark.not_under_memcheck]


@pytest.fixture
def ranking():
    torch.manual_seed(0)
    yield importlib.import_module("ranking_kernels")
    torch.compiler.reset()


def detections(count):
    corners = torch.rand(count, 2) * 100
    return torch.cat([corners, corners + torch.rand(count, 2) * 30], 1), torch.randperm(count)


def nms(boxes, scores, threshold):
    low = torch.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = (torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - low).clamp(min=0).prod(-1)
    overlap, kept = shared / (shared.diag()[:, None] + shared.diag() - shared), []
    for index in scores.argsort(descending=True).tolist():
        kept += [] if (overlap[index, kept] > threshold).any() else [index]
    return kept


@pytest.mark.parametrize("count", [0, 1, 700])
def test_nms_keeps_each_box_that_no_better_one_overlaps(ranking, count):
    boxes, scores = detections(count)
    assert ranking.nms(boxes, scores).tolist() == nms(boxes, scores, 0.5)
    assert ranking.nms(boxes.T.clone().T, scores, 0.1).tolist() == nms(boxes, scores, 0.1)


def test_a_tie_goes_to_the_first_box_and_a_nan_is_not_lost(ranking):
    assert ranking.nms(torch.tensor([[0.0, 0, 1, 1]] * 40), torch.ones(40)).tolist() == [0]
    # Their overlap is a little over 0.3 in float32.
    boxes = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]])
    assert ranking.nms(boxes, torch.ones(2), 0.3).tolist() == [0]
    tokens = torch.tensor([[1.0], [torch.nan], [2], [3]])
    scores = ranking.max_sim(torch.ones(1, 1), tokens, torch.tensor([3, 1]))
    assert scores[0].isnan() and scores[1] == 3


def test_nms_compiles_with_no_python_of_its_own(ranking):
    compiled = torch.compile(lambda *all: all[0][ranking.nms(*all)] * 2, fullgraph=True)
    for count in (50, 90):
        boxes, scores = detections(count)
        assert compiled(boxes, scores).equal(boxes[nms(boxes, scores, 0.5)] * 2)
    with torch.autocast("cpu"):
        kept = ranking.nms(boxes.bfloat16(), scores)
    assert kept.tolist() == nms(boxes.bfloat16().float(), scores, 0.5)


def test_a_search_finds_the_documents_whose_tokens_match_best(ranking):
    lengths = torch.randint(1, 90, (500,))
    query, tokens = torch.randn(7, 16), torch.randn(int(lengths.sum()), 16)
    scores = torch.stack([(query @ it.T).amax(1).sum() for it in tokens.split(lengths.tolist())])
    for search in (
        ranking.search,
        torch.compile(lambda *all: ranking.search(*all), fullgraph=True),
    ):
        torch.testing.assert_close(search(query, tokens, lengths), tuple(scores.topk(10)))
    assert len(ranking.search(query, tokens[:0], lengths[:0], k=3)[0]) == 0


def test_shapes_that_do_not_fit_are_errors(ranking):
    with pytest.raises(ValueError, match="4 coordinates, not 3"):
        ranking.nms(torch.ones(2, 3), torch.ones(2))
    with pytest.raises(ValueError, match="a score for each of the 2"):
        ranking.nms(torch.ones(2, 4), torch.ones(3))
    for lengths in ([2, 2], [4, -1], [3, 0]):
        with pytest.raises(ValueError, match="add up to the 3 tokens"):
            ranking.max_sim(torch.ones(1, 2), torch.ones(3, 2), torch.tensor(lengths))
