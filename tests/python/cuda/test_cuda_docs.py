"""The examples in docs/cuda.md."""

import contextlib
import importlib.util
import re
import sys
import tempfile
import types

import torch
from foreign import Memory
from gpu import ROOT, on_gpu


@on_gpu
def test_the_examples_in_the_docs_run():
    if torch.cuda.get_device_name() == "Simulated GPU" or not importlib.util.find_spec("cupy"):
        sys.modules["cupy"] = types.SimpleNamespace(ones=lambda *_: Memory().producer())
    names, page = {}, (ROOT / "docs/cuda.md").read_text()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["copy"].tolist() == [1] * 4096
