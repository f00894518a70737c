"""`mmrel explain`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from mmrel.apis.inferencer import SceneGraphInferencer
from mmrel.errors import MMRelError
from mmrel.formats.images import read_image
from mmrel.models import RelationAttention
from mmrel.ops.overlap import pairwise_iou
from mmrel.structures import Detections
from mmrel.visualization.explanation import Contribution, Explanation, Found, Suppression, write_explanation

_MIN_STRENGTH = 0.05


@torch.no_grad()
def explain(
    image: str | Path,
    model: str | Path,
    out: str | Path | None = None,
    *,
    detection: int = 0,
    at: Sequence[float] | None = None,
    top: int = 5,
    device: str | None = None,
) -> Explanation:
    """What one detection attends to in each relation module, and which box learned NMS let suppress which.

    Args:
        out: a folder for the pictures and explanation.json.
        detection: its place among the image's detections, best first.
        at: x and y, to choose the best detection that holds this point instead.
        top: how many objects to give for each head.
    """
    bgr = read_image(Path(image))
    inferencer = SceneGraphInferencer(weights=model, device=device, show_progress=False)
    detector, ((_, batch),) = inferencer.model, inferencer.preprocess([bgr])
    batch = detector.data_preprocessor(batch, False)
    modules = {
        name: module
        for name, module in detector.named_modules()
        if isinstance(module, RelationAttention) and not name.startswith(("post_processor", "relation_head"))
    }
    if not modules and detector.post_processor is None:
        raise MMRelError(f"{model}: has neither a relation neck nor learned NMS, so there is nothing to show.")
    source, learned = detector.source, detector.post_processor  # Building the source may run the neck, so do it first.
    with ExitStack() as stack:
        records = {name: stack.enter_context(module.recording()) for name, module in modules.items()}
        maps = detector.extract_maps(batch["inputs"], batch["data_samples"])
        floor = learned.candidate_thr if learned else source.own_min_score
        candidates = detector.candidates(maps, batch["data_samples"], floor)

    names = _Names(batch["data_samples"][0], detector.dataset_meta["classes"])
    found, rows, suppressions = _detections(detector, candidates, names)
    detections = [names.found(found, row) for row in rows]
    result = Explanation(detections, _chosen(detections, detection, at, image), {}, suppressions)
    chosen = found[torch.tensor(rows[result.chosen : result.chosen + 1])]
    for name, (*_, (pairs, weights)) in records.items():  # A head may look twice.
        of_regions = name.startswith("roi_head")  # Else the objects are a dense neck's cells.
        query = chosen.regions[0] if of_regions else _cell_of(chosen.boxes, pairs.queries[0])
        labels = candidates.probs[:, :-1].argmax(1).tolist() if of_regions else None
        heads = {"all heads": weights[0, :, query].mean(0)} | {
            f"head {i}": w for i, w in enumerate(weights[0, :, query])
        }
        result.attention[name] = {
            head: [
                Contribution(
                    names.box(pairs.keys[0, key]), names.classes[labels[key]] if labels else "cell", float(w[key])
                )
                for key in w.argsort(descending=True)[:top].tolist()
            ]
            for head, w in heads.items()
        }
    if out is not None:
        write_explanation(bgr[..., ::-1], result, Path(out))
    return result


class _Names:
    """Puts tensors into the terms of the user's image."""

    def __init__(self, sample: DetDataSample, classes: Sequence[str]) -> None:
        self.sample, self.classes = sample, classes

    def box(self, box: Tensor) -> list[float]:
        return [round(side / factor, 2) for side, factor in zip(box.tolist(), [*self.sample.scale_factor] * 2)]

    def found(self, found: Detections, row: int) -> Found:
        return Found(self.box(found.boxes[row]), self.classes[int(found.labels[row])], float(found.scores[row]))


def _detections(
    detector: Any, candidates: Detections, names: _Names
) -> tuple[Detections, list[int], list[Suppression]]:
    """Some boxes, the rows that are the model's detections, and the suppressions among the boxes."""
    if (learned := detector.post_processor) is None:
        found = detector.source.suppress(candidates, 1)
        return found, list(range(len(found))), []
    before = candidates[learned.shortlist(candidates)]
    after, rows = learned.rescore(before)
    after = after.clipped([names.sample.img_shape])
    suppressions = [
        Suppression(names.found(after, by), names.found(after, of), float(before.scores[of]), strength)
        for by, of, strength in zip(*(column.tolist() for column in learned.rescorer.suppressions(before)))
        if strength >= _MIN_STRENGTH
    ]
    return after, rows.tolist(), sorted(suppressions, key=lambda one: -one.strength * one.score_before)


def _chosen(detections: list[Found], place: int, at: Sequence[float] | None, image: str | Path) -> int:
    if at is None:
        if not 0 <= place < len(detections):
            raise MMRelError(f"{image}: has {len(detections)} detections, counted from 0, so none is number {place}.")
        return place
    for place, (x1, y1, x2, y2) in enumerate(one.box for one in detections):
        if x1 <= at[0] <= x2 and y1 <= at[1] <= y2:
            return place
    raise MMRelError(f"{image}: no detection holds the point {at[0]:g}, {at[1]:g}.")


def _cell_of(box: Tensor, cells: Tensor) -> Tensor:
    """Of the cells that hold the box's centre, the one most like it."""
    centre = (box[:, :2] + box[:, 2:]) / 2
    return (pairwise_iou(box, cells)[0] + ((cells[:, :2] <= centre) & (centre <= cells[:, 2:])).all(1)).argmax()
