"""`mmrel export`."""

import shutil
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmrel.apis.torch_model import TorchModel
from mmrel.engine.checkpoints.building import build_model
from mmrel.engine.checkpoints.files import open_checkpoint, save_model
from mmrel.engine.checkpoints.trained_model import TrainedModel
from mmrel.engine.export.coverage import NotExportable
from mmrel.engine.export.samples import Samples
from mmrel.errors import MMRelError
from mmrel.files import replacing

_WHOLE = "model.onnx"
_PARTS = {"learned_nms.onnx": "post_processor", "relation_head.onnx": "relation_head"}


def export(
    checkpoint: str | Path,
    out: str | Path,
    *,
    detector: str | Path | None = None,
    detector_config: str | Path | None = None,
    size: int | None = None,
    int8: bool = False,
    data: str | Path | None = None,
    report: Callable[[str], None] = print,
) -> list[Path]:
    """Write a model as ONNX, and return the files: learned NMS and the relation head alone, and last model.onnx.

    Args:
        checkpoint: "default" is the relation model that ships with mmrel.
        out: a folder for all of them; a path that ends in model.onnx for that alone; another FILE.onnx for a model's
            only part; or FILE.safetensors for a checkpoint without the paths and settings of its training.
        detector, detector_config, size: as for `predict`.
        int8: quantise model.onnx, with images from `data`.
        data: a data set's folder, on whose images model.onnx is checked.
        report: gets the checks' results as text.
    """
    out = Path(out)
    choices: dict[str, Any] = dict(detector=detector, detector_config=detector_config, size=size)
    if int8 and not data:
        raise MMRelError("--int8 needs --data DIR, a data set to calibrate on and to measure the accuracy with.")
    has_choices = bool(data) or any(value is not None for value in choices.values())
    if has_choices and _is_file(out) and out.name != _WHOLE:
        raise MMRelError(f"{out}: these options are for the whole model. Give a folder as OUT, or DIR/{_WHOLE}.")
    trained = open_checkpoint(checkpoint)
    if out.suffix == ".safetensors":
        return [_write_safetensors(trained, out)]
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise MMRelError('Exporting needs the onnx extra. In the checkout, run: pip install ".[onnx]"')
    from mmrel.engine.export.part_graphs import write_part
    from mmrel.engine.export.whole_model import write_whole

    files = _choose_files(trained, out)
    with tempfile.TemporaryDirectory() as scratch:  # Nothing reaches `out` until all has been checked.
        if _WHOLE in files:
            samples = Samples.of(data) if data else Samples.for_checking(trained.data)
            try:
                if trained.model.base == "GivenCandidates":
                    raise NotExportable("a model that was trained on --candidates, without a detector")
                reference = TorchModel(checkpoint, device="cpu", **choices)
                write_whole(reference, samples, int8, Path(scratch, _WHOLE), report)
            except NotExportable as cause:
                refusal = f"{checkpoint}: {_WHOLE} cannot hold {cause}"
                if has_choices or len(files) == 1:
                    raise MMRelError(f"{refusal}. docs/deploying.md lists what it can.") from cause
                report(f"{refusal}, so only its parts are written.")
                del files[_WHOLE]

        if parts := [name for name in files if name != _WHOLE]:
            model = build_model(trained)
            for name in parts:
                write_part(model, _PARTS[name], Path(scratch, name))
        for name, file in files.items():
            with replacing(file) as partial:
                shutil.copyfile(Path(scratch, name), partial)
    return list(files.values())


def _is_file(out: Path) -> bool:
    return out.suffix in (".onnx", ".safetensors")


def _choose_files(trained: TrainedModel, out: Path) -> dict[str, Path]:
    """Where each graph goes, by its usual name."""
    parts = [name for name, part in _PARTS.items() if trained.model.get(part)]
    if not _is_file(out):
        return {name: _unused(out / name) for name in (*parts, _WHOLE)}
    if out.name == _WHOLE:
        return {_WHOLE: _unused(out)}
    if len(parts) != 1:
        raise MMRelError(
            f"{out}: such a name is for a model's one learned NMS or relation head, and this has {len(parts)} of them. "
            f"Give a folder as OUT, or DIR/{_WHOLE}."
        )
    return {parts[0]: _unused(out)}


def _write_safetensors(trained: TrainedModel, file: Path) -> Path:
    cfg = Config(dict(model=trained.model, test_dataloader=dict(dataset=dict(pipeline=trained.pipeline))))
    save_model(trained.weights, cfg, dict(classes=trained.classes, predicates=trained.predicates), _unused(file))
    return file


def _unused(path: Path) -> Path:
    if path.exists():
        raise MMRelError(f"{path}: exists already. Remove it, or choose another OUT.")
    return path
