"""Scene graphs from Python, one image or frame at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from mmrel.apis.inferencer import SceneGraphInferencer
from mmrel.apis.sources import Input, Source, find_sources
from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.formats.annotations import Scene
from mmrel.formats.coco import read_coco
from mmrel.formats.given_boxes import BoxesByImage
from mmrel.structures import instances_of, scene_of
from mmrel.visualization.drawing import draw_scene

if TYPE_CHECKING:
    import networkx


class Triplet(NamedTuple):
    subject: str
    predicate: str
    object: str
    score: float


@dataclass
class SceneGraph:
    """What was found in one image or frame.

    Attributes:
        scene: its `boxes`, `labels`, `scores`, `relations` and `relation_scores`, as arrays.
        rgb: [H, W, 3], upright.
        frame: counted from 0, or None for an image.
    """

    source: Source
    scene: Scene
    classes: Sequence[str] = field(repr=False)
    predicates: Sequence[str] = field(repr=False)
    rgb: np.ndarray = field(repr=False)
    frame: int | None = None

    @property
    def triplets(self) -> list[Triplet]:
        """Best first. Boxes that share a class are numbered, as in the picture."""
        names, rows = self.scene.box_names(self.classes), zip(self.scene.relations, self.scene.relation_scores.tolist())
        return [Triplet(names[s], self.predicates[p], names[o], score) for (s, p, o), score in rows]

    def to_dict(self) -> dict:
        """Plain data. `subject` and `object` index `boxes`."""
        scene, (boxes, relations) = self.scene, self.scene.rounded_rows()
        when = {} if self.frame is None else dict(frame=self.frame, seconds=round(self.frame / self.source.fps, 3))  # type: ignore[operator]
        return dict(file_name=scene.name, width=scene.width, height=scene.height, **when) | dict(
            boxes=[dict(label=self.classes[label], score=score, box=box) for box, label, score in boxes],
            triplets=[dict(subject=s, predicate=self.predicates[p], object=o, score=v) for (s, p, o), v in relations],
        )

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """Nodes are the boxes' indices, with `label`, `score` and `box`. Edges have `predicate` and `score`."""
        import networkx

        plain, graph = self.to_dict(), networkx.MultiDiGraph(name=self.scene.name)
        graph.add_nodes_from(enumerate(plain["boxes"]))
        graph.add_edges_from((row.pop("subject"), row.pop("object"), row) for row in plain["triplets"])
        return graph

    def draw(self) -> Image.Image:
        return Image.fromarray(draw_scene(self.rgb, self.scene, self.classes, self.predicates))


class SceneGraphs:
    """A loaded model. Calling it with images, folders, videos or camera numbers gives an iterator of `SceneGraph`.

    Args:
        model: a checkpoint. By default the relation model that ships with mmrel.
        detector, detector_config: what finds the boxes for a model that sees only boxes. By default DETR.
        boxes: a native file whose boxes are used in place of detection.
        score_thr: what scores less is left out. By default 0.3, unless the model has thresholds of its own.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        detector: str | Path | None = None,
        detector_config: str | Path | None = None,
        boxes: str | Path | None = None,
        score_thr: float | None = None,
        device: str | None = None,
        amp: bool = False,
    ) -> None:
        if boxes and detector:
            raise MMRelError("--boxes stands in for a detector, so give it or --detector, and not both.")
        given = read_coco(Path(boxes)).checked().without_relations() if boxes else None
        choices = dict(detector=detector, detector_config=detector_config, classes=given and given.classes)
        self.inferencer = SceneGraphInferencer(None, model, device, score_thr, amp, show_progress=False, **choices)  # type: ignore[arg-type]
        network = self.inferencer.model
        self.classes, self.predicates = network.dataset_meta["classes"], network.dataset_meta["predicates"]
        if boxes and not self.predicates:
            raise MMRelError(f"{model}: predicts no relations, so --boxes leaves it nothing to do.")
        self.given = BoxesByImage(given.renamed(self.classes, []).scenes, self.classes) if given else None
        self.box_thr = max(SCORE_THR, network.pairing["score_thr"]) if score_thr is None else score_thr

    def __call__(
        self, inputs: Sequence[Input] | Input, on_error: Callable[[MMRelError], None] | None = None
    ) -> Iterator[SceneGraph]:
        """With `on_error`, an input that cannot be used is passed to it and skipped. Otherwise it raises."""
        for source in find_sources(inputs):
            try:
                yield from self.of_source(source)
            except MMRelError as error:
                if on_error is None:
                    raise
                on_error(error)

    def of_source(self, source: Source) -> Iterator[SceneGraph]:
        if source.moves and self.given is not None:
            raise MMRelError(f"{source.name}: --boxes serves images, and not videos or cameras.")
        for number, bgr in enumerate(source.frames()):
            scene = replace(self._scene(bgr, source), name=source.name)
            yield SceneGraph(
                source, scene, self.classes, self.predicates, bgr[..., ::-1], number if source.moves else None
            )

    def _scene(self, bgr: np.ndarray, source: Source) -> Scene:
        ((_, batch),) = self.inferencer.preprocess([bgr])
        if self.given is not None:
            batch["data_samples"][0].given_instances = instances_of(self.given.of(Path(str(source.place))))
        try:
            scene = scene_of(self.inferencer.forward(batch)[0])
        except MMRelError as error:
            raise MMRelError(f"{source.place}: {error}") from error
        return scene.confident(self.inferencer.triplet_thr, self.box_thr if self.given is None else 0)
