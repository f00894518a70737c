"""Scene graphs from Python, one image or frame at a time."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from PIL import Image

from mmrel.apis.model import is_onnx, load_checkpoint, load_onnx
from mmrel.apis.overlapping import read_ahead
from mmrel.apis.sources import Inputs, Picture, Source, find_sources
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import read_coco
from mmrel.formats.given_boxes import BoxesByImage
from mmrel.formats.images import read_rgb
from mmrel.formats.scene_filter import SceneFilter
from mmrel.visualization.drawing import draw_scene

if TYPE_CHECKING:
    import networkx

    from mmrel.apis.inferencer import SceneGraphInferencer
    from mmrel.apis.torch_model import TorchModel
    from mmrel.tracking.scene_tracker import SceneTracker

OnError = Callable[[MMRelError], None]

_log = logging.getLogger("mmrel")


class Triplet(NamedTuple):
    subject: str
    predicate: str
    object: str
    score: float


@dataclass
class SceneGraph:
    """What was found in one image or frame.

    Attributes:
        scene: its `boxes`, `labels`, `scores`, `relations` and `relation_scores`, as arrays, and in a video
            its `track_ids`.
        rgb: [H, W, 3], upright.
        frame, seconds: where it is in a video, from 0. None for an image.
        duration: how soon the video's next graph is expected, in seconds.
    """

    source: Source
    scene: Scene
    classes: Sequence[str] = field(repr=False)
    predicates: Sequence[str] = field(repr=False)
    rgb: np.ndarray = field(repr=False)
    frame: int | None = None
    seconds: float | None = None
    duration: float | None = None

    @property
    def triplets(self) -> list[Triplet]:
        """Best first. Tracks, and a photo's boxes that share a class, are numbered as in the picture."""
        names, rows = self.scene.box_names(self.classes), zip(self.scene.relations, self.scene.relation_scores.tolist())
        return [Triplet(names[s], self.predicates[p], names[o], score) for (s, p, o), score in rows]

    def to_dict(self) -> dict:
        """Plain data. `subject` and `object` index `boxes`."""
        scene, (boxes, relations) = self.scene, self.scene.rounded_rows()
        when = {} if self.seconds is None else dict(frame=self.frame, seconds=round(self.seconds, 3))
        plain_boxes = [dict(label=self.classes[label], score=score, box=box) for box, label, score in boxes]
        if scene.track_ids is not None:
            plain_boxes = [box | dict(track_id=number) for box, number in zip(plain_boxes, scene.track_ids.tolist())]
        return dict(file_name=scene.name, width=scene.width, height=scene.height, **when) | dict(
            boxes=plain_boxes,
            triplets=[dict(subject=s, predicate=self.predicates[p], object=o, score=v) for (s, p, o), v in relations],
        )

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """Nodes are the boxes' indices, with what `to_dict` says of them. Edges have `predicate` and `score`."""
        import networkx

        plain, graph = self.to_dict(), networkx.MultiDiGraph(name=self.scene.name)
        graph.add_nodes_from(enumerate(plain["boxes"]))
        graph.add_edges_from((row.pop("subject"), row.pop("object"), row) for row in plain["triplets"])
        return graph

    def draw(self, hide_unrelated: bool = False) -> Image.Image:
        """With `hide_unrelated`, boxes without a triplet are left out."""
        drawn = draw_scene(self.rgb, self.scene, self.classes, self.predicates, hide_unrelated=hide_unrelated)
        return Image.fromarray(drawn)


class _Reading(NamedTuple):
    """A picture of `source`, with any boxes that are `given` for it. Or else the error that ended the source."""

    source: Source
    picture: Picture | MMRelError
    given: Scene | None = None


class SceneGraphs:
    """A loaded model. Calling it gives an iterator of `SceneGraph`, with one for each image, page or frame.

    It takes images, videos, folders of them, camera numbers, PIL images and numpy arrays, singly or in any iterable.
    An array is [H, W, 3] in RGB order (so `frame[..., ::-1]` for OpenCV's), RGBA or grey.

    Args:
        model: a checkpoint, or a model.onnx, which needs no torch. By default the model that ships with mmrel.
        detector, detector_config: what finds the boxes for a model that sees only boxes. By default DETR.
        boxes: a native file whose boxes are used in place of detection.
        size: the limit on an image's shorter side. Less than the model's own is faster and less accurate.
        every: of a video or camera, only one frame in so many is looked at.
        default_detector: False leaves a model that sees only boxes without DETR. It can then only `relate`.
        kept: `score_thr`, `box_thr`, `triplet_thr`, `classes`, `predicates` and `max_triplets`, as
            `SceneFilter.for_model` describes them.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        detector: str | Path | None = None,
        detector_config: str | Path | None = None,
        boxes: str | Path | None = None,
        size: int | None = None,
        every: int = 1,
        device: str | None = None,
        amp: bool = False,
        default_detector: bool = True,
        **kept: Any,
    ) -> None:
        if boxes and detector:
            raise MMRelError("--boxes stands in for a detector, so give it or --detector, and not both.")
        if not isinstance(every, int | np.integer) or every < 1:
            raise MMRelError(f"--every is a whole number of frames from 1 up, not {every}.")
        self._path, self.every = model, int(every)
        options = dict(detector=detector, detector_config=detector_config, size=size, device=device, amp=amp)
        given = None
        if is_onnx(model):
            self.model = load_onnx(Path(str(model)), boxes=boxes, **options)
        elif boxes:
            given = _read_boxes(Path(boxes))
            self.model = load_checkpoint(model, classes=given.classes, **options)
        else:
            needs_detector = detector or default_detector
            self.model = load_checkpoint(model, classes=None if needs_detector else [], **options)

        self.classes, self.predicates = self.model.classes, self.model.predicates
        self.filter = SceneFilter.for_model(
            self.classes, self.predicates, self.model.box_thr, self.model.triplet_thr, **kept
        )
        self.given = None
        if given is not None:
            if not self.predicates:
                raise MMRelError(f"{model}: predicts no relations, so --boxes leaves it nothing to do.")
            self.given = BoxesByImage(given.renamed(self.classes, []).scenes, self.classes, given.exif_applied)
            self.filter = replace(self.filter, box_thr=kept.get("box_thr") or 0)

    @property
    def detects(self) -> bool:
        """Whether it can find boxes."""
        return is_onnx(self._path) or self._torch_model.detects

    @property
    def relates(self) -> bool:
        """Whether it can `relate` boxes that it is given."""
        return bool(self.predicates) and not is_onnx(self._path)

    @property
    def inferencer(self) -> "SceneGraphInferencer":
        return self._torch_model.inferencer

    @property
    def _torch_model(self) -> "TorchModel":
        if is_onnx(self._path):
            raise MMRelError(f"{self._path}: takes only whole images. For this, use the checkpoint.")
        return cast("TorchModel", self.model)

    def __call__(self, inputs: Inputs, on_error: OnError | None = None) -> Iterator[SceneGraph]:
        """With `on_error`, an input that cannot be used is passed to it and skipped. Otherwise it raises.

        A video that is cut short first gives the frames that it has.
        """
        return self.of_sources(find_sources(inputs), on_error)

    def of_sources(self, sources: Iterable[Source], on_error: OnError | None = None) -> Generator[SceneGraph]:
        failed: set[Source] = set()
        with closing(self._readings(sources, failed)) as all_readings:  # Which frees a camera.
            for source, readings in itertools.groupby(all_readings, lambda reading: reading.source):
                try:
                    yield from self._graphs_of(source, readings)
                except MMRelError as error:
                    if on_error is None:
                        raise
                    failed.add(source)
                    on_error(error)

    def relate(self, image: Path, boxes: np.ndarray, names: Sequence[str]) -> Scene:
        """The relations among `boxes` [N, 4], whose classes are `names`.

        Returns:
            The boxes as given, with labels that index `names`. A model with a detector of its own leaves boxes of
            classes that it does not know unrelated.
        """
        model, rgb = self._torch_model, np.asarray(read_rgb(image))
        with _naming(image):
            scene = model.relate(rgb, boxes, names)
        of_triplets_only = replace(self.filter, box_thr=0, class_labels=None)
        return of_triplets_only(replace(scene, name=image.name))

    def _readings(self, sources: Iterable[Source], failed: set[Source]) -> Generator[_Reading]:
        """Files are decoded while the model runs. A generator or a camera is not asked before its picture is needed."""
        if not isinstance(sources, Sequence):
            yield from self._read(sources, failed)
            return
        if self.given is not None:
            self.given.expect(source.place for source in sources if isinstance(source.place, Path) and not source.moves)
        yield from read_ahead(self._read([source for source in sources if not source.is_camera], failed))
        yield from self._read([source for source in sources if source.is_camera], failed)

    def _read(self, sources: Iterable[Source], failed: set[Source]) -> Iterator[_Reading]:
        for source in sources:
            try:
                for picture in source.pictures(self.every):
                    yield _Reading(source, picture, self._given_boxes(source, picture))
                    if source in failed:
                        break
            except MMRelError as error:
                yield _Reading(source, error)

    def _graphs_of(self, source: Source, readings: Iterable[_Reading]) -> Iterator[SceneGraph]:
        tracker = None
        for _, picture, given in readings:
            if isinstance(picture, MMRelError):
                raise picture
            rgb = picture.bgr[..., ::-1]
            with _naming(source):
                found = self.model(rgb) if given is None else self._torch_model(rgb, given)
            if picture.seconds is None:
                scene = self.filter(found)
            else:
                tracker = tracker or self._new_tracker()
                scene = tracker(found, picture.bgr, picture.seconds)
            when = picture.frame, picture.seconds, picture.duration
            yield SceneGraph(source, replace(scene, name=picture.name), self.classes, self.predicates, rgb, *when)

    def _new_tracker(self) -> "SceneTracker":
        from mmrel.tracking.scene_tracker import SceneTracker  # Its libraries take a second, which photos are spared.

        return SceneTracker(self.filter)

    def _given_boxes(self, source: Source, picture: Picture) -> Scene | None:
        if self.given is None:
            return None
        if source.moves or not isinstance(source.place, Path):
            raise MMRelError(f"{source}: --boxes serves image files, and not videos, cameras or images in memory.")
        scene = self.given.of(source.place, picture.page)
        while self.given.guesses:
            _log.warning(self.given.guesses.pop(0))
        return scene


def _read_boxes(path: Path) -> Annotations:
    annotations = read_coco(path, unfinished=True).checked()
    if count := sum(len(scene.relations) for scene in annotations.scenes):
        _log.warning(
            f"{path}: its own {count:,} relations are not among the results, which are only the model's. Keep the "
            "file; `mmrel label --model` adds a model's relations to yours."
        )
    return annotations.without_relations()


@contextmanager
def _naming(image: Source | Path) -> Iterator[None]:
    """A model's errors cannot say which image they are about."""
    try:
        yield
    except MMRelError as error:
        raise MMRelError(f"{image}: {error}") from error
