"""Attaches learned NMS and DR-Net to any mmdet detector."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import torch
from mmdet.models import BaseDetector, DetectionTransformer
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.models.candidates import Adapter, adapter_for
from mmrel.models.detectors.fast_backbone import speed_up
from mmrel.models.detectors.frozen import FrozenOutputs
from mmrel.models.detectors.loading import CheckedLoading
from mmrel.models.detectors.precision import use_mixed_precision
from mmrel.models.necks import DenseRelationNeck
from mmrel.models.relation_heads.targets import pair_targets
from mmrel.models.roi_heads import RelationRoIHead
from mmrel.ops.ranking import best_within
from mmrel.structures import Detections, Pairs
from mmrel.structures.pairs import all_pairs

STAGES = ("detector", "post_processor", "pair_filter", "relation_head")


class RelationDetector(CheckedLoading):
    """The detector `base`, followed by the parts that are given.

    The registered name builds a subclass of both this class and `base`. So the detector's config keys, attributes
    and weights keep their names, and its checkpoints load as they are.

    Args:
        post_processor: replaces the detector's NMS.
        pair_filter, relation_head: turn the detections into `pred_relations`.
        pairing: the detections that are paired are each image's `max_boxes` best from `score_thr` up.
        class_map: for relation parts that were trained on `known` other classes, each class's label among those, as
            `labels`. `known` itself stands for a class that they have not seen.
        trains: what `loss` is for, one of `STAGES`. The rest is frozen, but "detector" includes the post-processor.
        amp: compute in 16 bits where the device can.
        detector: the arguments of `base`.
    """

    def __init__(
        self,
        post_processor: dict | None = None,
        pair_filter: dict | None = None,
        relation_head: dict | None = None,
        pairing: dict | None = None,
        class_map: dict | None = None,
        trains: str = "detector",
        amp: bool = False,
        **detector: Any,
    ) -> None:
        self.trains = "detector"  # Until the parts exist.
        super().__init__(**detector)
        speed_up(self.backbone)
        self._dense_necks = [module for module in self.modules() if isinstance(module, DenseRelationNeck)]
        self.pairing = dict(max_boxes=100, score_thr=0.05) | dict(pairing or {})
        self.class_map = class_map
        self.post_processor = self.pair_filter = self.relation_head = None
        if post_processor or pair_filter or relation_head:
            adapter = self.adapter
            self.frozen = FrozenOutputs(self)
            sizes = dict(num_classes=adapter.num_classes)
            post_processor = post_processor and dict(max_per_img=adapter.max_per_img) | dict(post_processor)
            self.post_processor = _build(post_processor, **sizes, in_channels=adapter.feat_channels)
            widths = dict(feat_channels=adapter.feat_channels, map_channels=adapter.channels)
            if class_map:
                sizes, widths = dict(num_classes=class_map["known"]), dict.fromkeys(widths, 0)
            self.pair_filter = _build(pair_filter, **sizes)
            self.relation_head = _build(relation_head, **sizes, **widths)
        if trains not in STAGES or (trains != "detector" and getattr(self, trains) is None):
            raise MMRelError(f"model.trains is {trains!r}, but the model has no such part.")
        self.trains = trains
        if isinstance(roi_head := getattr(self, "roi_head", None), RelationRoIHead):
            roi_head.leaves_candidates = self.post_processor is not None
        for module in self._frozen_modules():
            module.requires_grad_(False)
        if trains != "detector":  # Batch augmentations move and mix boxes without their relations.
            self.data_preprocessor.batch_augments = None
        if amp:
            use_mixed_precision(self, narrow_maps=not isinstance(self, DetectionTransformer))

    @cached_property
    def adapter(self) -> Adapter:
        return adapter_for(self)

    def _frozen_modules(self) -> list[nn.Module]:
        if self.trains == "detector":
            return [part for part in (self.pair_filter, self.relation_head) if part is not None]
        return [module for name, module in self.named_children() if name != self.trains]

    def train(self, mode: bool = True) -> RelationDetector:
        super().train(mode)
        if self.trains != "detector":
            self.training = False  # DETRs draw denoising queries in training mode.
        for module in self._frozen_modules():
            module.eval()
        return self

    def init_weights(self) -> None:
        """Only what is trained: a frozen detector's weights come from its checkpoint."""
        if self.trains == "detector":
            super().init_weights()
        elif hasattr(part := getattr(self, self.trains), "init_weights"):
            part.init_weights()

    @contextmanager
    def seeing(self, inputs: Tensor, samples: SampleList) -> Iterator[None]:
        """Tells dense relation necks where the padding is, which mmdet does not tell a neck."""
        for neck in self._dense_necks:
            neck.shapes = inputs.shape[2:], torch.tensor([s.img_shape[:2] for s in samples], device=inputs.device)
        try:
            yield
        finally:
            for neck in self._dense_necks:
                neck.shapes = None

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        if self.trains == "detector":
            return self._detector_loss(batch_inputs, batch_data_samples)
        part = getattr(self, self.trains)
        if self.trains == "post_processor":
            return part.loss(self.frozen.candidates(batch_inputs, batch_data_samples), batch_data_samples)
        if "gt_relations" not in batch_data_samples[0]:
            raise MMRelError("The training pipeline gives no relations. It needs LoadRelations and PackRelationInputs.")
        detections, finest = self.frozen.objects(batch_inputs, batch_data_samples)
        pairs = self._pairs(detections, all_pairs(detections.images), batch_inputs, finest, batch_data_samples)
        if self.trains == "pair_filter":
            return part.loss(pairs, pair_targets(pairs, batch_data_samples))
        targets = pair_targets(pairs, batch_data_samples, part.num_predicates)
        if self.pair_filter is not None:
            keep = targets.positive.index_fill(0, self.pair_filter.predict(pairs), True)
            pairs, targets = pairs[keep], targets[keep]
        return part.loss(pairs, targets)

    def _detector_loss(self, inputs: Tensor, samples: SampleList) -> dict:
        if self.post_processor is not None and not isinstance(getattr(self, "roi_head", None), RelationRoIHead):
            raise MMRelError(
                "Only RelationRoIHead trains learned NMS jointly. Train the detector alone, and then "
                "`mmrel train learned-nms --detector CHECKPOINT`."
            )
        with self.seeing(inputs, samples):
            losses = super().loss(inputs, samples)
        candidates = [sample.pop("candidates") for sample in samples if "candidates" in sample]
        if self.post_processor is not None:
            losses |= self.post_processor.loss(Detections.batch(candidates), samples)
        return losses

    def predict(self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True) -> SampleList:
        """Sets `pred_instances` and, with a relation head, `pred_relations`."""
        samples = batch_data_samples
        with self.seeing(batch_inputs, samples):
            if self.post_processor is None and self.relation_head is None:
                return super().predict(batch_inputs, samples, rescale=rescale)
            maps = self.extract_feat(batch_inputs)
        given = "given_instances" in samples[0]
        found = self.adapter.describe(maps, _given_instances(samples)) if given else self.detect(maps, samples)
        counts = found.counts(len(samples))
        if self.relation_head is not None:
            for sample, relations in zip(samples, self._relate(found, counts, batch_inputs, maps, samples)):
                sample.pred_relations = relations
        columns = zip(found.boxes.split(counts), found.scores.split(counts), found.labels.split(counts))
        results = [InstanceData(bboxes=boxes, scores=scores, labels=labels) for boxes, scores, labels in columns]
        return self.add_pred_to_datasample(samples, self.adapter.finish(maps, results, samples, rescale))

    def detect(self, maps: Sequence[Tensor], samples: SampleList) -> Detections:
        """The detections after duplicate removal, learned or the detector's own."""
        if self.post_processor is not None:
            found = self.post_processor.predict(self.shortlist(maps, samples), shortlisted=True)
            return found.clipped([sample.img_shape for sample in samples])
        candidates = self.adapter.candidates(maps, samples, self.adapter.own_min_score)
        return self.adapter.suppress(candidates, len(samples))

    def shortlist(self, maps: Sequence[Tensor], samples: SampleList) -> Detections:
        """The candidates that learned NMS looks at."""
        assert self.post_processor is not None
        return self.adapter.candidates(maps, samples, self.post_processor.candidate_thr, self.post_processor.shortlist)

    def worth_pairing(self, found: Detections) -> Tensor:
        """Rows of `found`."""
        best = best_within(found.images, found.scores, int(self.pairing["max_boxes"]))
        return best[found.scores[best] >= self.pairing["score_thr"]]

    def as_the_head_knows(self, found: Detections) -> Detections:
        if not self.class_map:
            return found
        return found.translated(
            found.labels.new_tensor(self.class_map["labels"])[found.labels], self.class_map["known"]
        )

    def _relate(
        self, found: Detections, counts: list[int], inputs: Tensor, maps: Sequence[Tensor], samples: SampleList
    ) -> list[InstanceData]:
        assert self.relation_head is not None
        firsts = [sum(counts[:i]) for i in range(len(counts))]
        given, listed = samples[0].get("given_instances"), "given_pairs" in samples[0]
        labels_known = bool(self.class_map) or (given is not None and "labels" in given)
        found = self.as_the_head_knows(found)
        rows = self.worth_pairing(found) if given is None else torch.arange(len(found), device=inputs.device)
        if listed:
            ends = [torch.stack([s.given_pairs.subjects, s.given_pairs.objects]) + n for s, n in zip(samples, firsts)]
            pairs = self._pairs(found, torch.cat(ends, dim=1).unbind(), inputs, maps[0], samples)
        else:
            pairs = self._pairs(found[rows], all_pairs(found.images[rows]), inputs, maps[0], samples)
            pairs = pairs if self.pair_filter is None else pairs[self.pair_filter.predict(pairs)]
        triplets = self.relation_head.predict(pairs, labels_known, listed)
        triplets.subjects, triplets.objects = rows[triplets.subjects], rows[triplets.objects]
        sizes = found[triplets.subjects].counts(len(samples))
        columns = (triplets[name].split(sizes) for name in ("subjects", "objects", "labels", "scores"))
        return [
            InstanceData(subjects=subjects - first, objects=objects - first, labels=labels, scores=scores)
            for first, subjects, objects, labels, scores in zip(firsts, *columns)
        ]

    def _pairs(
        self, found: Detections, ends: Sequence[Tensor], inputs: Tensor, finest: Tensor, samples: SampleList
    ) -> Pairs:
        sizes = found.boxes.new_tensor([sample.img_shape[1::-1] for sample in samples])
        return Pairs(found, ends[0], ends[1], sizes, inputs, finest, self.adapter.strides[0])


def _build(cfg: dict | None, **sizes: int) -> Any:
    return MODELS.build(dict(cfg) | sizes) if cfg else None


def _given_instances(samples: SampleList) -> list[InstanceData]:
    """In the pixels of the network's input."""
    given = [sample.given_instances.new() for sample in samples]
    for instances, sample in zip(given, samples):
        instances.bboxes = instances.bboxes * instances.bboxes.new_tensor(sample.scale_factor).repeat(2)
    return given


@cache
def _combined(base: type) -> type:
    return type(f"Relation{base.__name__}", (RelationDetector, base), {"__module__": __name__})


@MODELS.register_module(name="RelationDetector")
def build_relation_detector(base: str, **arguments: Any) -> RelationDetector:
    """`RelationDetector` on the registered detector `base`, such as "FasterRCNN"."""
    base_class = MODELS.get(base)
    if not (isinstance(base_class, type) and issubclass(base_class, BaseDetector)):
        raise MMRelError(f"model.base is {base!r}, which is not a registered detector.")
    cfg = ConfigDict(copy.deepcopy(arguments))
    for name in ("bbox_roi_extractor", "mask_roi_extractor"):
        extractor = (cfg.get("roi_head") or {}).get(name)
        if isinstance(extractor, dict) and extractor["type"] == "SingleRoIExtractor":
            extractor["type"] = "FastRoIExtractor"
    return _combined(base_class)(**cfg)
