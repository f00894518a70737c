"""One mmdet data set for every format."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmcv.transforms import RandomFlip
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmdet.structures import DetDataSample
from mmengine.logging import print_log
from mmengine.structures import InstanceData

from mmrel.datasets.flips import flip_chances, relabel_in_flips
from mmrel.datasets.kept_images import KeptImages
from mmrel.datasets.loading import use_upright_loading
from mmrel.datasets.mirroring import Mirror, axes_of, check_pairs, mirror_along, stated_pairs
from mmrel.datasets.transforms import LoadNoImage, LoadRelations, refuse_unfollowable, walk
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.candidates import read_candidates
from mmrel.formats.folder import DataFolder, open_folder
from mmrel.formats.reading import split_in
from mmrel.structures import instances_of, relation_data

NO_DATA = 'No data set is named. Pass --data DIR, or set data = "DIR" in the config.'


def is_held_out(number: int) -> bool:
    """Whether the training image of this number serves for validation, where the data has no split for that."""
    return number % 5 == 1


def _check_images(annotations: Annotations) -> None:
    missing = [scene for scene in annotations.scenes if not (scene.path and scene.path.is_file())]
    if missing:
        raise MMRelError(f"{annotations.source}: {len(missing)} images are missing, such as {missing[0].path}.")


@DATASETS.register_module()
class SceneDataset(BaseDetDataset):
    """A split of a folder that `mmrel.formats` can read.

    In test mode each sample also carries its annotations unchanged, as `truth`, for the metric.

    Args:
        split: "train", "val" or "test".
        vocabulary: `classes` and `predicates`, the model's; the files' labels are matched to them by name. By
            default they are the folder's. Without predicates, relations are left out.
        given: in test mode, what the model is told: any of "boxes", "labels" and "pairs".
        mirrored: for the axes "horizontal" and "vertical", classes and predicates, and what a mirror makes of them.
        candidates: COCO results files. Each sample then carries its `given_candidates`.
        held_out: True for every fifth image alone, False for the others, and None for all.
        keep_gb: so much memory may hold resized images, in each loader worker, so that they are decoded only once.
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
        keep_gb: float = 0,
        **base: Any,
    ) -> None:
        self.split = split
        self.vocabulary = vocabulary
        self.given = given
        self.mirrored = stated_pairs(mirrored)
        self.candidates = candidates
        self.held_out = held_out
        self.mirrors: dict[str, Mirror] = {}
        if mirrored:
            base = copy.deepcopy(base)
            relabel_in_flips(base.get("pipeline"))
        super().__init__(**base)
        use_upright_loading(self.pipeline.transforms)
        self._kept_images = KeptImages(self.pipeline.transforms, 1e9 * keep_gb) if keep_gb else None

    def load_data_list(self) -> list[dict]:
        if not self.data_root:
            raise MMRelError(NO_DATA)
        folder = open_folder(self.data_root)
        annotations = self._annotations(folder)
        self._metainfo.update(classes=tuple(annotations.classes), predicates=tuple(annotations.predicates))
        if self.test_mode and annotations.predicates:
            self._count_trained_triplets(folder)
        if not self._has_step(LoadNoImage):
            _check_images(annotations)

        for axis, pairs in self.mirrored.items():
            # A stage that uses no relations still gets the pairs of predicates.
            check_pairs(pairs, annotations.classes, {*folder.predicates, *annotations.predicates}, annotations.source)
            self.mirrors[axis] = mirror_along(axis, annotations, pairs)
        if self._has_step(LoadRelations):
            refuse_unfollowable(self.pipeline)
            self._stop_doubtful_flips()

        infos = [dict(img_id=number, scene=scene) for number, scene in enumerate(annotations.scenes)]
        for info, scene in zip(infos, self._candidates(folder, annotations.classes)):
            info["candidates"] = scene
        return [info for number, info in enumerate(infos) if self.held_out in (None, is_held_out(number))]

    def _has_step(self, kind: type) -> bool:
        return any(isinstance(step, kind) for step in walk(self.pipeline))

    def _annotations(self, folder: DataFolder) -> Annotations:
        """The split, labelled in the model's vocabulary."""
        names = self.vocabulary or dict(classes=folder.classes, predicates=folder.predicates)
        annotations = folder.split(self.split)
        if not annotations.scenes:
            raise MMRelError(f"{annotations.source}: lists no images.")
        if not names["predicates"]:
            annotations = annotations.without_relations()
        return annotations.renamed(names["classes"], names["predicates"])

    def _count_trained_triplets(self, folder: DataFolder) -> None:
        """For zero-shot recall and the frequency baseline."""
        train_split = folder.first_of("train", "trainval")
        if not train_split:
            return
        trained = folder.split(train_split)
        if self.held_out:
            scenes = [scene for number, scene in enumerate(trained.scenes) if not is_held_out(number)]
            trained = replace(trained, scenes=scenes)
        self._metainfo.update(trained_triplets=trained.triplet_counts())

    def _stop_doubtful_flips(self) -> None:
        """Switches off each direction of flip whose effect on some predicate is not known."""
        for flip in walk(self.pipeline):
            if not isinstance(flip, RandomFlip):
                continue
            chances = flip_chances(flip)
            for direction, chance in chances.items():
                doubtful = [name for axis in axes_of(direction) for name in self.mirrors[axis].doubtful]
                if doubtful and chance > 0:
                    chances[direction] = 0.0
                    print_log(f"{direction.capitalize()} flips are off: {doubtful} may name a direction.", "current")
            flip.direction = list(chances)
            flip.prob = list(chances.values())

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
            if mask:
                instance["mask"] = mask
        info |= dict(img_path=str(scene.path), height=scene.height, width=scene.width, mirrors=self.mirrors)
        return info | dict(instances=instances, relations=scene.relations, truth=scene if self.test_mode else None)

    def triplet_labels(self) -> np.ndarray:
        """[T, 3]: the labels of every annotated subject, predicate and object."""
        triplets = []
        for scene in (info["scene"] for info in map(super().get_data_info, range(len(self)))):
            subjects, predicates, objects = scene.relations.T
            triplets.append(np.stack([scene.labels[subjects], predicates, scene.labels[objects]], axis=1))
        return np.concatenate(triplets)

    def prepare_data(self, idx: int) -> Any:
        info = self.get_data_info(idx)
        truth = info.pop("truth")
        candidates = info.pop("candidates", None)
        packed = self._kept_images(info) if self._kept_images else self.pipeline(info)
        if candidates is not None:
            packed["data_samples"].given_candidates = instances_of(candidates)
        # Test-time augmentation packs a list of samples.
        if truth is not None and not isinstance(packed["data_samples"], list):
            self._add_truth(packed["data_samples"], truth)
        return packed

    def _add_truth(self, sample: DetDataSample, truth: Scene) -> None:
        """For the metric, and as much of it for the model as the task gives away."""
        sample.truth = truth
        scene = truth.keep_boxes(~truth.crowd)
        sample.gt_relations = relation_data(scene.relations)
        if "boxes" in self.given:
            instances = instances_of(scene)
            sample.given_instances = instances if "labels" in self.given else InstanceData(bboxes=instances.bboxes)
        if "pairs" in self.given:
            without_predicates = scene.relations * [1, 0, 1]
            sample.given_pairs = relation_data(np.unique(without_predicates, axis=0))
