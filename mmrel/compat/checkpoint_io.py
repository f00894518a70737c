"""Makes mmengine read checkpoints without running code from them, and fetch `hf://` weights.

mmengine's checkpoints pickle numpy arrays, its `HistoryBuffer` and `getattr`, so torch's safe loader refuses them.
These loaders allow the first two, and swap `getattr` for a function that can reach nothing else.
"""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader
from safetensors import safe_open

from mmrel.compat.old_torch import HAS_SAFE_GLOBALS
from mmrel.errors import MMRelError

URL_PREFIXES = ("http://", "https://")


def _history_statistic(owner: object, name: str) -> object:
    if owner is HistoryBuffer and name in ("min", "max", "mean", "current"):
        return vars(HistoryBuffer)[name]
    raise pickle.UnpicklingError("getattr is not allowed")


def _harmless_globals() -> list[Any]:
    builders = {"_reconstruct": np.zeros(0).__reduce__()[0], "scalar": np.float64().__reduce__()[0]}
    return [
        *((fn, f"numpy.{core}.multiarray.{name}") for name, fn in builders.items() for core in ("core", "_core")),
        *{type(np.dtype(code)) for code in "?bhilqBHILQefd"},
        np.ndarray,
        np.dtype,
        HistoryBuffer,
        (_history_statistic, "builtins.getattr"),
    ]


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        with torch.serialization.safe_globals(_harmless_globals()) if HAS_SAFE_GLOBALS else nullcontext():
            yield
    except OSError as error:
        raise MMRelError(f"{source}: cannot be read ({error}).") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise MMRelError(
            f"{source}: not a checkpoint that can be opened safely. It is damaged, is another kind of file, or holds "
            "Python objects besides tensors and plain data."
            + ("" if HAS_SAFE_GLOBALS else " Opening mmengine's own checkpoints safely takes torch 2.6.")
        ) from error


def load_file(filename: str, map_location: Any = "cpu") -> dict:
    path = Path(filename).expanduser()
    if not path.is_file():
        raise MMRelError(f"{filename}: no such checkpoint file.")
    with _reading(filename):
        if path.suffix == ".safetensors":
            weights, metadata = load_safetensors(path)
            return dict(state_dict=weights, meta=json.loads(metadata.get("meta", "{}")))
        return torch.load(path, map_location=map_location, weights_only=True)


def load_safetensors(path: str | Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The tensors and the metadata."""
    with _reading(str(path)), safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


def load_url(url: str, map_location: Any = "cpu") -> dict:
    with _reading(url):
        return torch.hub.load_state_dict_from_url(url, map_location=map_location, weights_only=True)


@CheckpointLoader.register_scheme(prefixes="hf://", force=True)
def load_from_hub(name: str, map_location: Any = "cpu") -> dict:
    """A backbone from Hugging Face, as in `hf://timm/resnet18.tv_in1k`, less its ImageNet classifier."""
    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download(name.removeprefix("hf://"), "model.safetensors")
    except OSError as error:
        raise MMRelError(
            f"{name}: cannot be downloaded ({type(error).__name__}). Offline, pass a local file: "
            "--cfg-options model.backbone.init_cfg.checkpoint=FILE"
        ) from error
    return {key: value for key, value in load_safetensors(path)[0].items() if not key.startswith("fc.")}


if HAS_SAFE_GLOBALS:  # On older torch these would refuse the checkpoints that plain mmdet writes and resumes from.
    CheckpointLoader.register_scheme("", load_file, force=True)
    CheckpointLoader.register_scheme(URL_PREFIXES, load_url, force=True)
