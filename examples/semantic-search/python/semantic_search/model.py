"""A sentence encoder whose weights stay in a file that Rust has mapped."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel

from ._native import map_weights

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS = "model.safetensors"
MAX_TOKENS = 256


def download(name: str = DEFAULT_MODEL) -> Path:
    files = [
        WEIGHTS,
        "config.json",
        "tokenizer*",
        "vocab.*",
        "merges.txt",
        "special_tokens_map.json",
    ]
    return Path(snapshot_download(name, allow_patterns=files))


def load_mapped(folder: Path) -> PreTrainedModel:
    if not (folder / WEIGHTS).is_file():
        raise ValueError(f"{folder} has no {WEIGHTS}")

    # Only parameters go to the meta device: some buffers are computed, and are not in the file.
    def without_memory(_: object, __: str, parameter: torch.Tensor) -> Any:
        return torch.nn.Parameter(parameter.to("meta"))

    with register_module_parameter_registration_hook(without_memory):
        model: PreTrainedModel = AutoModel.from_config(AutoConfig.from_pretrained(folder))  # type: ignore[no-untyped-call]

    prefix = f"{model.base_model_prefix}."
    weights = {key.removeprefix(prefix): it for key, it in map_weights(folder / WEIGHTS).items()}
    missing = model.load_state_dict(weights, strict=False, assign=True).missing_keys
    if missing and all(key.startswith("pooler.") for key in missing):
        model.register_module("pooler", None)
    elif missing:
        raise ValueError(f"{folder / WEIGHTS} lacks {missing[0]}")
    return model.eval()  # type: ignore[no-untyped-call, no-any-return]


def load_as_usual(folder: Path) -> PreTrainedModel:
    model: PreTrainedModel = AutoModel.from_pretrained(folder)
    return model


class Encoder:
    def __init__(self, folder: Path, model: PreTrainedModel) -> None:
        self.model = model
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.width: int = model.config.hidden_size
        self.max_tokens = min(MAX_TOKENS, model.config.max_position_embeddings)

    @torch.inference_mode()
    def embed(self, texts: list[str]) -> torch.Tensor:
        """A unit vector for each text: the mean over its tokens."""
        tokens = self.tokenizer(
            texts, padding=True, truncation=True, max_length=self.max_tokens, return_tensors="pt"
        )
        states = self.model(**tokens).last_hidden_state.float()
        return torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(1))
