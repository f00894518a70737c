"""Scene graphs from Python, one image or frame at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from mmengine.logging import print_log
from PIL import Image

from mmrel.apis.inferencer import SceneGraphInferencer
from mmrel.apis.sources import Inputs, Picture, Source, find_sources
from mmrel.engine.checkpoints.files import SHIPPED_MODEL, open_checkpoint
from mmrel.engine.checkpoints.vocabulary import match_names
from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import read_coco
from mmrel.formats.given_boxes import BoxesByImage
from mmrel.formats.images import read_image
from mmrel.structures import instances_of, scene_of
from mmrel.visualization.drawing import draw_scene

if TYPE_CHECKING:
    import networkx

OnError = Callable[[MMRelError], None]

_OTHER_CLASS = ""  # No model knows this name.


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
        frame, seconds: where it is in a video, from 0. None for an image.
    """

    source: Source
    scene: Scene
    classes: Sequence[str] = field(repr=False)
    predicates: Sequence[str] = field(repr=False)
    rgb: np.ndarray = field(repr=False)
    frame: int | None = None
    seconds: float | None = None

    @property
    def triplets(self) -> list[Triplet]:
        """Best first. Boxes that share a class are numbered, as in the picture."""
        names, rows = self.scene.box_names(self.classes), zip(self.scene.relations, self.scene.relation_scores.tolist())
        return [Triplet(names[s], self.predicates[p], names[o], score) for (s, p, o), score in rows]

    def to_dict(self) -> dict:
        """Plain data. `subject` and `object` index `boxes`."""
        scene, (boxes, relations) = self.scene, self.scene.rounded_rows()
        when = {} if self.seconds is None else dict(frame=self.frame, seconds=round(self.seconds, 3))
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
    """A loaded model. Calling it gives an iterator of `SceneGraph`, with one for each image, page or frame.

    It takes images, videos, folders of them, camera numbers, PIL images and numpy arrays, singly or in any iterable.
    An array is [H, W, 3] in RGB order (so `frame[..., ::-1]` for OpenCV's), RGBA or grey.

    Args:
        model: a checkpoint. By default the relation model that ships with mmrel.
        detector, detector_config: what finds the boxes for a model that sees only boxes. By default DETR.
        boxes: a native file whose boxes are used in place of detection.
        score_thr: what scores less is left out. By default 0.3, unless the model has thresholds of its own.
        default_detector: False leaves a model that sees only boxes without DETR. It can then only `relate`.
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
        default_detector: bool = True,
    ) -> None:
        if boxes and detector:
            raise MMRelError("--boxes stands in for a detector, so give it or --detector, and not both.")
        given = _read_boxes(Path(boxes)) if boxes else None
        self._checkpoint = model or SHIPPED_MODEL
        self._load = partial(SceneGraphInferencer, None, model, device, score_thr, amp, show_progress=False)
        if given is not None:
            self.inferencer = self._load(classes=given.classes)
        elif detector or default_detector:
            self.inferencer = self._load(detector=detector, detector_config=detector_config)
        else:
            self.inferencer = self._load(classes=[])

        network = self.inferencer.model
        self.classes, self.predicates = network.dataset_meta["classes"], network.dataset_meta["predicates"]
        if boxes and not self.predicates:
            raise MMRelError(f"{model}: predicts no relations, so --boxes leaves it nothing to do.")
        self.given = None
        if given is not None:
            self.given = BoxesByImage(given.renamed(self.classes, []).scenes, self.classes, given.exif_applied)
        self.box_thr = max(SCORE_THR, network.pairing["score_thr"]) if score_thr is None else score_thr

    @property
    def detects(self) -> bool:
        """Whether it can find boxes."""
        return self.inferencer.cfg.model.base != "GivenBoxes"

    def __call__(self, inputs: Inputs, on_error: OnError | None = None) -> Iterator[SceneGraph]:
        """With `on_error`, an input that cannot be used is passed to it and skipped. Otherwise it raises.

        A video that is cut short first gives the frames that it has.
        """
        return self.of_sources(find_sources(inputs), on_error)

    def of_sources(self, sources: Iterable[Source], on_error: OnError | None = None) -> Iterator[SceneGraph]:
        if self.given is not None and isinstance(sources, Sequence):  # A stream holds no files.
            files = [source.place for source in sources if isinstance(source.place, Path) and not source.moves]
            self.given.expect(files)
        for source in sources:
            try:
                yield from self._of_source(source)
            except MMRelError as error:
                if on_error is None:
                    raise
                on_error(error)

    def relate(self, image: Path, boxes: np.ndarray, names: Sequence[str]) -> Scene:
        """The relations among `boxes` [N, 4], whose classes are `names`.

        Returns:
            The boxes as given, with labels that index `names`. A model with a detector of its own leaves boxes of
            classes that it does not know unrelated.
        """
        inferencer, bgr = self._for_any_classes, read_image(image)
        classes = inferencer.model.dataset_meta["classes"]
        labels = np.array(match_names(names, classes), dtype=np.int64)
        if _OTHER_CLASS in classes:
            labels[labels == len(classes)] = classes.index(_OTHER_CLASS)
        rows = np.flatnonzero(labels < len(classes))

        size = bgr.shape[1], bgr.shape[0]
        scene = Scene.of(image.name, size, boxes, range(len(names)))
        if len(rows) < 2 or not self.predicates:
            return scene
        found = _predicted(inferencer, bgr, Scene.of("", size, scene.boxes[rows], labels[rows]), str(image))
        found = found.keep_relations(found.relation_scores >= inferencer.triplet_thr)
        subjects, predicates, objects = found.relations.T
        relations = np.stack([rows[subjects], predicates, rows[objects]], axis=1)
        return replace(scene, relations=relations, relation_scores=found.relation_scores)

    @cached_property
    def _for_any_classes(self) -> SceneGraphInferencer:
        """A model that sees only boxes is loaded again, for the classes that it was trained on and one for the rest."""
        if not self.inferencer.cfg.model.get("class_map"):
            return self.inferencer
        return self._load(classes=[*open_checkpoint(self._checkpoint).classes, _OTHER_CLASS])

    def _of_source(self, source: Source) -> Iterator[SceneGraph]:
        for picture in source.pictures():
            given = self._given_boxes(source, picture)
            scene = _predicted(self.inferencer, picture.bgr, given, str(source))
            scene = scene.confident(self.inferencer.triplet_thr, self.box_thr if given is None else 0)
            scene = replace(scene, name=picture.name)
            rgb = picture.bgr[..., ::-1]
            yield SceneGraph(source, scene, self.classes, self.predicates, rgb, picture.frame, picture.seconds)

    def _given_boxes(self, source: Source, picture: Picture) -> Scene | None:
        if self.given is None:
            return None
        if source.moves or not isinstance(source.place, Path):
            raise MMRelError(f"{source}: --boxes serves image files, and not videos, cameras or images in memory.")
        scene = self.given.of(source.place, picture.page)
        while self.given.guesses:
            print_log(self.given.guesses.pop(0), "current", logging.WARNING)
        return scene


def _read_boxes(path: Path) -> Annotations:
    annotations = read_coco(path, unfinished=True).checked()
    if count := sum(len(scene.relations) for scene in annotations.scenes):
        print_log(
            f"{path}: its own {count:,} relations are not among the results, which are only the model's. Keep the "
            "file; `mmrel label --model` adds a model's relations to yours.",
            "current",
            logging.WARNING,
        )
    return annotations.without_relations()


def _predicted(inferencer: SceneGraphInferencer, bgr: np.ndarray, given: Scene | None, name: str) -> Scene:
    """With `given`, its boxes stand in for detection. Errors call the image `name`."""
    ((_, batch),) = inferencer.preprocess([bgr])
    if given is not None:
        batch["data_samples"][0].given_instances = instances_of(given)
    try:
        return scene_of(inferencer.forward(batch)[0])
    except MMRelError as error:
        raise MMRelError(f"{name}: {error}") from error
