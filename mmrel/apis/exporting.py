"""`mmrel export`."""

import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmrel.engine.checkpoints.building import build_model
from mmrel.engine.checkpoints.files import open_checkpoint, save_model
from mmrel.engine.export.onnx_graphs import RelationGraph, SuppressionGraph
from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.ops.exporting import for_export

_PARTS = {"post_processor": ("learned_nms", SuppressionGraph), "relation_head": ("relation_head", RelationGraph)}
_OPSET = 18


def export(checkpoint: str | Path, out: str | Path) -> list[Path]:
    """Write a model's learned NMS and relation head as ONNX, and return the files.

    Args:
        checkpoint: "default" is the relation model that ships with mmrel.
        out: a folder; FILE.onnx for a model with one such part; or FILE.safetensors for the whole model, without
            the paths and settings of its training.
    """
    out, trained = Path(out), open_checkpoint(checkpoint)
    names = dict(classes=trained.classes, predicates=trained.predicates)
    if out.suffix == ".safetensors":
        cfg = Config(dict(model=trained.model, test_dataloader=dict(dataset=dict(pipeline=trained.pipeline))))
        save_model(trained.weights, cfg, names, _unused(out))
        return [out]
    parts = [part for key, part in _PARTS.items() if trained.model.get(key)]
    if not parts:
        raise MMRelError(f"{checkpoint}: has neither learned NMS nor a relation head, so there is nothing to export.")
    if out.suffix == ".onnx" and len(parts) > 1:
        raise MMRelError(f"{checkpoint}: has learned NMS and a relation head, so OUT must be a folder.")
    if not find_spec("onnxscript"):
        raise MMRelError('Exporting needs the onnx extra. In the checkout, run: pip install ".[onnx]"')
    files = [_unused(out if out.suffix == ".onnx" else out / f"{name}.onnx") for name, _ in parts]
    model = build_model(trained)
    graphs = [graph_class(model).eval() for _, graph_class in parts]  # One may refuse, before any file is written.
    for file, graph in zip(files, graphs):
        _write(graph, names, file)
    return files


def _unused(path: Path) -> Path:
    if path.exists():
        raise MMRelError(f"{path}: exists already. Remove it, or choose another OUT.")
    return path


def _stable_sort(self: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """torch has no translation for it. ONNX's TopK keeps the order of ties."""
    op = import_module("onnxscript").opset18
    return op.TopK(self, op.Gather(op.Shape(self), [dim]), axis=dim, largest=descending, sorted=True)


def _write(graph: Any, names: dict, file: Path) -> None:
    free = torch.export.Dim.DYNAMIC
    axes = {name: dict(image_size=None, pixels={2: free, 3: free}).get(name, {0: free}) for name in graph.example}
    with for_export():
        traced = torch.export.export(graph.requires_grad_(False), (), graph.example, dynamic_shapes=axes, strict=False)
    program: Any = torch.onnx.export(
        traced,
        input_names=list(graph.example),
        output_names=graph.outputs,
        custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    for node in program.model.graph.all_nodes():  # They hold stack traces, with this machine's paths.
        node.metadata_props.clear()
    program.model.metadata_props.update({kind: json.dumps(list(labels)) for kind, labels in names.items()})
    with replacing(file) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
