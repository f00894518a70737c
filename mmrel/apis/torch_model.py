"""A checkpoint as a `Model`. Unlike an ONNX file, it can also relate boxes that it is given."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from mmrel.apis.inferencer import SceneGraphInferencer
from mmrel.engine.checkpoints.files import SHIPPED_MODEL, open_checkpoint
from mmrel.engine.checkpoints.vocabulary import match_names
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.formats.annotations import Scene
from mmrel.structures import instances_of, scene_of

_OTHER_CLASS = ""  # No model knows this name.


class TorchModel:
    """The arguments are those of `SceneGraphInferencer`."""

    def __init__(
        self,
        checkpoint: str | Path | None = None,
        *,
        detector: str | Path | None = None,
        detector_config: str | Path | None = None,
        classes: Sequence[str] | None = None,
        size: int | None = None,
        device: str | None = None,
        amp: bool = False,
    ) -> None:
        self._checkpoint = checkpoint or SHIPPED_MODEL
        self._load = partial(SceneGraphInferencer, weights=checkpoint, device=device, amp=amp, show_progress=False)
        self.inferencer = self._load(detector=detector, detector_config=detector_config, classes=classes, size=size)

        network = self.inferencer.model
        self.classes: list[str] = network.dataset_meta["classes"]
        self.predicates: list[str] = network.dataset_meta["predicates"]
        self.box_thr: float = max(SCORE_THR, network.pairing["score_thr"])
        self.triplet_thr: float = self.inferencer.triplet_thr

    @property
    def detects(self) -> bool:
        """Whether it can find boxes."""
        return self.inferencer.cfg.model.base != "GivenBoxes"

    def __call__(self, rgb: np.ndarray, given: Scene | None = None) -> Scene:
        """With `given`, its boxes stand in for detection."""
        return _predicted(self.inferencer, rgb, given)

    def relate(self, rgb: np.ndarray, boxes: np.ndarray, names: Sequence[str]) -> Scene:
        """See `SceneGraphs.relate`."""
        inferencer = self._for_any_classes
        classes = inferencer.model.dataset_meta["classes"]
        labels = np.array(match_names(names, classes), dtype=np.int64)
        if _OTHER_CLASS in classes:
            labels[labels == len(classes)] = classes.index(_OTHER_CLASS)
        rows = np.flatnonzero(labels < len(classes))

        size = rgb.shape[1], rgb.shape[0]
        scene = Scene.of("", size, boxes, range(len(names)))
        if len(rows) < 2 or not self.predicates:
            return scene
        found = _predicted(inferencer, rgb, Scene.of("", size, scene.boxes[rows], labels[rows]))
        subjects, predicates, objects = found.relations.T
        relations = np.stack([rows[subjects], predicates, rows[objects]], axis=1)
        return replace(scene, relations=relations, relation_scores=found.relation_scores)

    @cached_property
    def _for_any_classes(self) -> SceneGraphInferencer:
        """A model that sees only boxes is loaded again, for the classes that it was trained on and one for the rest."""
        if not self.inferencer.cfg.model.get("class_map"):
            return self.inferencer
        return self._load(classes=[*open_checkpoint(self._checkpoint).classes, _OTHER_CLASS])


def _predicted(inferencer: SceneGraphInferencer, rgb: np.ndarray, given: Scene | None) -> Scene:
    ((_, batch),) = inferencer.preprocess([np.ascontiguousarray(rgb[..., ::-1])])
    if given is not None:
        batch["data_samples"][0].given_instances = instances_of(given)
    return scene_of(inferencer.forward(batch)[0])
