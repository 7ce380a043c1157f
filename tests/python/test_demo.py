"""The demo, on a tiny model with random weights."""

import re

import pytest
import rtorchptr as rp
import torch
import transformers
from semantic_search.__main__ import main
from semantic_search._native import Index
from semantic_search.model import Encoder, load_as_usual, load_mapped

pytestmark = pytest.mark.not_under_memcheck
WORDS = ["rust", "python", "tensor", "memory", "owner", "cat", "sat", "on", "the", "mat"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["demo", *map(str, arguments)])
        main()
        return capsys.readouterr().out

    return run


def test_the_mapped_model_embeds_as_the_usual_one_and_copies_nothing(model):
    texts, before = ["the cat sat", "rust owner memory tensor"], rp.counters().bytes_copied
    ours = Encoder(model, load_mapped(model)).embed(texts)
    torch.testing.assert_close(ours, Encoder(model, load_as_usual(model)).embed(texts))
    assert rp.counters().bytes_copied == before and not torch.allclose(*ours)


def test_rust_ranks_as_torch_does():
    rows, query = torch.randn(70, 8), torch.randn(8)
    index = Index(8)
    for batch in rows.split(16):
        index.add(batch)
    found, scores = zip(*index.search(query, 5), strict=True)
    expected = (rows @ query).topk(5)
    assert list(found) == expected.indices.tolist()
    torch.testing.assert_close(torch.tensor(scores), expected.values)


def test_it_finds_the_passage_and_releases_every_owner(model, run, tmp_path):
    (tmp_path / "a.md").write_text(
        "# Title\n\nrust tensor\n\nthe cat sat\non the mat\n\n\x1b[2J owner"
    )
    output = run("--folder", tmp_path, "--model", model, "--query", "the cat sat on the mat")
    assert (
        re.search(r"1\.000  \S*a\.md:5\n +the cat sat on the mat", output) and "\x1b" not in output
    )
    made, released = re.findall(r"Owners \w+ +(\d+)", output)
    assert made == released != "0"


def test_bad_input_is_one_line(model, run, tmp_path):
    with pytest.raises(SystemExit, match="has no text"):
        run("--folder", tmp_path, "--model", model)
    with pytest.raises(SystemExit, match="is not a folder"):
        run("--folder", tmp_path / "missing", "--model", model)
    (tmp_path / "a.txt").write_text("cat")
    with pytest.raises(SystemExit, match="has no model.safetensors"):
        run("--folder", tmp_path, "--model", tmp_path)
