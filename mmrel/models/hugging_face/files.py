"""The files of a model that transformers saved, in a folder or on the hub. Only JSON and safetensors are opened."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import EntryNotFoundError, LocalEntryNotFoundError
from torch import Tensor

from mmrel.compat.checkpoint_io import load_safetensors
from mmrel.errors import MMRelError
from mmrel.formats.reading import read_json

CONFIG_FILE = "config.json"
PROCESSOR_FILE = "preprocessor_config.json"
WEIGHTS_FILE = "model.safetensors"
_IF_ABSENT = {
    CONFIG_FILE: "For a trained run, name its final.pth.",
    PROCESSOR_FILE: "It says how images are resized. Write it with the image processor's save_pretrained().",
    WEIGHTS_FILE: "Pickled weights can run code, so they are not opened. Convert them with save_pretrained().",
}


def read_settings(source: str, name: str) -> dict:
    """One of the JSON files of `source`, which is a folder or a name such as "hf://facebook/dinov2-small"."""
    path = _required_file(source, name)
    settings = read_json(path)
    if not isinstance(settings, dict):
        raise MMRelError(f"{path}: is not a JSON object, as transformers writes it.")
    return settings


def read_weights(source: str) -> dict[str, Tensor]:
    weights, _ = load_safetensors(_required_file(source, WEIGHTS_FILE))
    return weights


def find_file(source: str, name: str) -> Path | None:
    """Downloaded if need be. None if `source` has no such file."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder / name if (folder / name).is_file() else None
    repository = source.removeprefix("hf://")
    try:
        cached = try_to_load_from_cache(repository, name)  # Asking the hub first would cost every start.
        if cached is None:
            return Path(hf_hub_download(repository, name))
    except Exception as error:  # Its HTTP library's errors have no common base with its own.
        hub_lacks_it = isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError)
        if hub_lacks_it:
            return None
        raise MMRelError(
            f"{repository}: cannot be downloaded ({type(error).__name__}). Fetch {CONFIG_FILE}, {PROCESSOR_FILE} and "
            f"{WEIGHTS_FILE} from https://huggingface.co/{repository} into a folder, and name that instead, as in "
            "--detector FOLDER."
        ) from error
    return Path(cached) if isinstance(cached, str) else None  # The cache also remembers what the hub lacks.


def _required_file(source: str, name: str) -> Path:
    path = find_file(source, name)
    if path is None:
        raise MMRelError(f"{source}: has no {name}. {_IF_ABSENT[name]}")
    return path
