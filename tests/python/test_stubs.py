"""`rtorchptr stubs`."""

import ast
import sys
from pathlib import Path

import pytest
from rtorchptr_command import main
from support import signatures

pytestmark = pytest.mark.not_under_memcheck


@pytest.fixture
def stubs(tmp_path, monkeypatch, capsys):
    def stubs(*arguments):
        monkeypatch.setattr("sys.argv", ["rtorchptr", "stubs", *arguments])
        return main(), capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "signed", signatures())
    return stubs


def test_an_operator_gets_its_types_its_defaults_and_its_doc(stubs):
    assert stubs("signed") == (0, "")
    text = Path("signed.pyi").read_text()
    for line in (
        "def scaled(x: torch.Tensor, *, by: float = 0.1) -> torch.Tensor:",
        "def positive(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:",
        "def window(size: int | Sequence[int], weights: Sequence[float] = ...) "
        "-> torch.Tensor: ...",
        "def fill_(x: torch.Tensor, value: complex = -1) -> None: ...",
        "def defaults(a: int = 7, b: float = ..., c: str = 'a, \"b\" é', *, "
        "d: Sequence[int] = ..., "
        "e: int, f: bool | None = True, g: torch.dtype = ..., h: torch.Tensor | None = None, "
        "i: torch.device | str = ...) -> str: ...",
    ):
        assert line in text.splitlines()
    exec(text, names := {})
    assert names["scaled"].__doc__.split() == signatures().scaled.__doc__.split()
    assert stubs("signed") == (0, "") and Path("signed.pyi").read_text() == text


def test_what_was_written_of_a_plain_function_is_kept(stubs):
    own = '"""Mine."""\n\n# A remark.\ndef wake() -> "Mine": ...\n'
    Path("own.pyi").write_bytes(f"\ufeff{own}\ndef gone(): ...\n".replace("\n", "\r\n").encode())
    assert stubs("ext_harness", "--out", "own.pyi") == (0, "")
    text = Path("own.pyi").read_text()
    assert own[12:] in text and "gone" not in text and text.count("def wake") == 1
    assert "def spread(items, micros=0, meet=0, least=1, panic_at=None):" in text
    assert "class Operator:\n    def __init__(self, name): ..." in text
    assert ast.get_docstring(ast.parse(text)) == "Mine."


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "No module named 'absent'"),
        (["signed", "--out", "broken.pyi"], "broken.pyi, line 1"),
        (["signed", "--out", "broken.py"], "not the name of a .pyi"),
    ],
)
def test_a_mistake_is_named_and_no_file_changes(stubs, arguments, cause):
    Path("broken.pyi").write_text("def (")
    status, said = stubs(*arguments)
    assert status == 1 and cause in said
    assert [it.read_text() for it in Path().iterdir()] == ["def ("]
