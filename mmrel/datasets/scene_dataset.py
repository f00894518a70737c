"""One mmdet data set for every format."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmcv.transforms import RandomFlip
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log
from mmengine.structures import InstanceData

from mmrel.datasets.loading import use_upright_loading
from mmrel.datasets.mirroring import AXES, Mirror, mirror
from mmrel.datasets.transforms import LoadNoImage, LoadRelations, refuse_unfollowable, walk
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.candidates import read_candidates
from mmrel.formats.folder import DataFolder, open_folder
from mmrel.formats.reading import split_in
from mmrel.structures import instances_of, relation_data

NO_DATA = 'No data set is named. Pass --data DIR, or set data = "DIR" in the config.'


def _held_out(number: int) -> bool:
    return number % 5 == 1


@DATASETS.register_module()
class SceneDataset(BaseDetDataset):
    """A split of a folder that `mmrel.formats` can read.

    In test mode each sample also carries its annotations unchanged, as `truth`, for the metric.

    Args:
        split: "train", "val" or "test".
        vocabulary: `classes` and `predicates`, the model's; the files' labels are matched to them by name. By
            default they are the folder's. Without predicates, relations are left out.
        given: in test mode, what the model is told: any of "boxes", "labels" and "pairs".
        mirrored: for the axes "horizontal" and "vertical", predicates and what they become in a mirror.
        candidates: COCO results files. Each sample then carries its `given_candidates`.
        held_out: True for every fifth image alone, False for the others, and None for all.
        base: `BaseDetDataset`'s arguments, with the folder as `data_root`.
    """

    def __init__(
        self,
        split: str = "train",
        vocabulary: dict | None = None,
        given: tuple[str, ...] = (),
        mirrored: dict[str, dict[str, str]] | None = None,
        candidates: Sequence[str] = (),
        held_out: bool | None = None,
        **base: Any,
    ) -> None:
        self.candidates, self.held_out = candidates, held_out
        self.split, self.vocabulary, self.given, self.mirrored = split, vocabulary, given, mirrored or {}
        self.mirrors: list[Mirror] = []
        super().__init__(**base)
        use_upright_loading(self.pipeline.transforms)

    def load_data_list(self) -> list[dict]:
        if not self.data_root:
            raise MMRelError(NO_DATA)
        folder = open_folder(self.data_root)
        names = self.vocabulary or dict(classes=folder.classes, predicates=folder.predicates)
        annotations = folder.split(self.split)
        annotations = annotations if names["predicates"] else annotations.without_relations()
        annotations = annotations.renamed(names["classes"], names["predicates"])
        self._metainfo.update(classes=tuple(annotations.classes), predicates=tuple(annotations.predicates))
        if self.test_mode and annotations.predicates and (trained := folder.first_of("train", "trainval")):
            scenes = [s for n, s in enumerate(folder.split(trained).scenes) if not (self.held_out and _held_out(n))]
            self._metainfo.update(trained_triplets=replace(folder.split(trained), scenes=scenes).triplet_counts())
        if not annotations.scenes:
            raise MMRelError(f"{annotations.source}: lists no images.")
        needed = () if any(isinstance(step, LoadNoImage) for step in walk(self.pipeline)) else annotations.scenes
        if missing := [scene for scene in needed if not (scene.path and scene.path.is_file())]:
            raise MMRelError(f"{annotations.source}: {len(missing)} images are missing, such as {missing[0].path}.")
        if any(isinstance(transform, LoadRelations) for transform in walk(self.pipeline)):
            refuse_unfollowable(self.pipeline)
            self._settle_flips(annotations)
        infos = [dict(img_id=number, scene=scene) for number, scene in enumerate(annotations.scenes)]
        for info, scene in zip(infos, self._candidates(folder, annotations.classes)):
            info["candidates"] = scene
        return [info for number, info in enumerate(infos) if self.held_out in (None, _held_out(number))]

    def _candidates(self, folder: DataFolder, classes: list[str]) -> list[Scene]:
        if not self.candidates:
            return []
        source, found = ", ".join(self.candidates), read_candidates(self.candidates, folder)
        if (split := split_in(self.split)) not in found:
            raise MMRelError(f"{source}: has no image of the {self.split} split, only of {', '.join(found)}.")
        return Annotations(source, found[split], folder.classes).renamed(classes, []).scenes

    def get_data_info(self, idx: int) -> dict:
        """mmengine keeps the scenes as one block of bytes, which workers share. mmdet's dicts are made on demand."""
        info = super().get_data_info(idx)
        scene = info.pop("scene")
        columns = zip(scene.boxes.tolist(), scene.labels.tolist(), scene.crowd.tolist())
        instances = [dict(bbox=box, bbox_label=label, ignore_flag=int(crowd)) for box, label, crowd in columns]
        for instance, mask in zip(instances, scene.masks or ()):
            instance.update({"mask": mask} if mask else {})
        info |= dict(img_path=str(scene.path), height=scene.height, width=scene.width, mirrors=self.mirrors)
        return info | dict(instances=instances, relations=scene.relations, truth=scene if self.test_mode else None)

    def _settle_flips(self, annotations: Annotations) -> None:
        """Say what flips do to the predicates, and switch off those whose effect is not known."""
        self.mirrors = [mirror(annotations, axis, self.mirrored.get(axis, {})) for axis in AXES]
        for flip in (transform for transform in walk(self.pipeline) if isinstance(transform, RandomFlip)):
            directions = np.atleast_1d(flip.direction).tolist()
            chances = flip.prob if isinstance(flip.prob, list) else [flip.prob / len(directions)] * len(directions)
            allowed = [self._may_flip(direction, annotations.predicates) for direction in directions]
            flip.direction, flip.prob = directions, [chance * may for chance, may in zip(chances, allowed)]

    def _may_flip(self, direction: str, names: list[str]) -> bool:
        mirrors = [mirror for axis, mirror in zip(AXES, self.mirrors) if direction in (axis, "diagonal")]
        if doubtful := [name for mirror in mirrors for name in mirror.doubtful]:
            outcome = f"are off: {doubtful} may name a direction. See `mirrored` in docs/data.md to switch them on"
        else:
            swaps = [f"{names[i]!r} and {names[j]!r}" for m in mirrors for i, j in enumerate(m.predicates) if i < j]
            outcome = f"swap {', '.join(swaps)}, and keep other predicates" if swaps else "keep every predicate"
        print_log(f"{direction.capitalize()} flips {outcome}.", "current")
        return not doubtful

    def triplet_labels(self) -> np.ndarray:
        """[T, 3]: the labels of every annotated subject, predicate and object."""
        triplets = []
        for scene in (info["scene"] for info in map(super().get_data_info, range(len(self)))):
            subjects, predicates, objects = scene.relations.T
            triplets.append(np.stack([scene.labels[subjects], predicates, scene.labels[objects]], axis=1))
        return np.concatenate(triplets)

    def prepare_data(self, idx: int) -> Any:
        info = self.get_data_info(idx)
        truth, candidates = info.pop("truth"), info.pop("candidates", None)
        packed = self.pipeline(info)
        if candidates is not None:
            packed["data_samples"].given_candidates = instances_of(candidates)
        if truth is not None and not isinstance(sample := packed["data_samples"], list):
            sample.truth, scene = truth, truth.keep_boxes(~truth.crowd)
            sample.gt_relations = relation_data(scene.relations)
            if "boxes" in self.given:
                instances = instances_of(scene)
                sample.given_instances = instances if "labels" in self.given else InstanceData(bboxes=instances.bboxes)
            if "pairs" in self.given:
                sample.given_pairs = relation_data(np.unique(scene.relations * [1, 0, 1], axis=0))
        return packed
