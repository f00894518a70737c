"""Attaches learned NMS and DR-Net to any mmdet detector."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, channels_last, nn

from mmrel.errors import MMRelError
from mmrel.models.detectors.frozen_pass import FrozenPass
from mmrel.models.detectors.head_training import box_branch_loss
from mmrel.models.detectors.loading import adapt_weights, check_weights
from mmrel.models.detectors.mixed_precision import in_mixed_precision
from mmrel.models.detectors.speed_ups import can_run_channels_last, with_fast_modules
from mmrel.models.detectors.stand_ins import RoIHeadTrainingNMS, necks_told_extents
from mmrel.models.precision import autocast
from mmrel.models.relation_heads import Relater
from mmrel.models.roi_heads import RelationRoIHead
from mmrel.models.sources import DetectionSource, build_source
from mmrel.models.sources.base import Shortlist
from mmrel.models.sources.simulated import SimulatedDetector
from mmrel.models.substitution import substituted
from mmrel.ops.allocator import keep_freed_memory
from mmrel.structures import Detections, ImageBatch
from mmrel.structures.relations import given_instances, given_pairs, relations_by_image

PARTS = ("post_processor", "pair_filter", "relation_head")
STAGES = ("detector", "roi_head", *PARTS)
_NOT_OF_THE_TRUNK = ("roi_head", "train_cfg", "token_cache")


@MODELS.register_module()
class RelationDetector(BaseDetector):
    """The detector `base`, followed by the parts that are given.

    The config is flat, and so is the model: the detector's modules are its own children, so that weights keep their
    names and the detector's checkpoints load as they are. Whatever else it lacks, it looks up in `self.base`.

    Args:
        base: a registered detector, such as "FasterRCNN".
        post_processor: replaces the detector's NMS.
        pair_filter, relation_head, pairing, class_map: turn the detections into `pred_relations`. See `Relater`.
        applies_nms: apply the test config's `nms` and `max_per_img` here, since not every detector reads them.
        trains: what `loss` is for, one of `STAGES`. The rest is frozen, but "detector" includes the post-processor.
        fast: build `FoldedResNet` and `FastRoIExtractor` where the config names mmdet's `ResNet` and
            `SingleRoIExtractor`, keep the maps channels-last unless a compiled op would read them, and reuse buffers.
        amp: compute in 16 bits where the device can.
        all_triplets: for scoring. The relation head's limits on what it returns, which are for display, are lifted.
        frozen_pass: `FrozenPass`'s arguments, for the stages after the detector's.
        simulated_detector: `SimulatedDetector`'s arguments. The relation parts then learn from annotated boxes and
            read nothing of the detector but its results, so it need not run while they train.
        detector: the arguments of `base`.
    """

    base: Any
    post_processor: Any
    pair_filter: Any
    relation_head: Any

    def __init__(
        self,
        base: str,
        post_processor: dict | None = None,
        pair_filter: dict | None = None,
        relation_head: dict | None = None,
        pairing: dict | None = None,
        class_map: dict | None = None,
        applies_nms: bool = False,
        trains: str = "detector",
        fast: bool = False,
        amp: bool = False,
        all_triplets: bool = False,
        frozen_pass: dict | None = None,
        simulated_detector: dict | None = None,
        **detector: Any,
    ) -> None:
        super().__init__()
        self._adopt(_build_detector(base, detector, fast))
        if fast:
            keep_freed_memory()
        self.channels_last = fast and can_run_channels_last(self.base)
        if self.channels_last:
            self.backbone.to(memory_format=channels_last)

        self.pairing = dict(max_boxes=100, score_thr=0.05) | dict(pairing or {})
        self.class_map = class_map
        self.simulated_detector = None if simulated_detector is None else SimulatedDetector(**simulated_detector)
        self.applies_nms = applies_nms
        self.amp = amp
        self.all_triplets = all_triplets
        self.post_processor = self._build_post_processor(post_processor) if post_processor else None
        self.pair_filter = self._build_pair_filter(pair_filter) if pair_filter else None
        self.relation_head = self._build_relation_head(relation_head) if relation_head else None

        if trains not in STAGES or (trains != "detector" and getattr(self, trains, None) is None):
            raise MMRelError(f"model.trains is {trains!r}, but the model has no such part.")
        self.trains = trains
        for module in self._frozen_modules():
            module.requires_grad_(False)
        if trains != "detector":
            self.data_preprocessor.batch_augments = None  # They move and mix boxes without their relations.
        settings = repr((base, detector, post_processor, self.pairing, fast, amp))
        if trains == "roi_head":  # Heads of any design share what the rest of the detector computes.
            trunk = {key: value for key, value in detector.items() if key not in _NOT_OF_THE_TRUNK}
            settings = json.dumps([base, trunk, fast, amp], sort_keys=True, default=str)
        self.frozen_pass = FrozenPass(settings, **frozen_pass or {})

    # Building

    def _adopt(self, base: BaseDetector) -> None:
        """Both modules now have one set of children and weights, so a change to either is a change to both."""
        self._modules, self._parameters, self._buffers = base._modules, base._parameters, base._buffers
        self.__dict__["base"] = base  # As a child, it would list every weight a second time.

    def __getattr__(self, name: str) -> Any:
        if "base" not in self.__dict__ or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self.base, name)

    @cached_property
    def source(self) -> DetectionSource:
        """Built on first use, so that a model without parts can be on a detector that no source reads."""
        return build_source(self.base)

    def _build_post_processor(self, cfg: dict) -> nn.Module:
        sizes = dict(num_classes=self.source.num_classes, in_channels=self.source.feat_channels)
        return MODELS.build(dict(max_per_img=self.source.max_per_img) | dict(cfg) | sizes)

    def _build_pair_filter(self, cfg: dict) -> nn.Module:
        num_classes = self.class_map["known"] if self.class_map else self.source.num_classes
        return MODELS.build(dict(cfg, num_classes=num_classes))

    def _build_relation_head(self, cfg: dict) -> nn.Module:
        source = self.source
        sizes = dict(
            num_classes=source.num_classes, feat_channels=source.feat_channels, map_channels=source.channels[0]
        )
        if self.simulated_detector is not None:
            sizes |= dict(feat_channels=0, map_channels=0)
        if self.class_map:  # The head was trained on boxes alone, behind no detector.
            sizes = dict(num_classes=self.class_map["known"], feat_channels=0, map_channels=0)
        return MODELS.build(dict(cfg) | sizes)

    @property
    def relater(self) -> Relater:
        """The relation parts as one module. They are this model's own children, for the sake of their names."""
        return Relater(self.pair_filter, self.relation_head, self.pairing, self.class_map)

    # Weights and modes

    def _frozen_modules(self) -> list[nn.Module]:
        if self.trains == "detector":
            return [part for part in (self.pair_filter, self.relation_head) if part is not None]
        return [module for name, module in self.named_children() if name != self.trains]

    def train(self, mode: bool = True) -> RelationDetector:
        self.training = mode
        self.base.train(mode)
        if self.trains != "detector":
            self.base.training = False  # DETRs draw denoising queries in training mode.
        for module in self._frozen_modules():
            module.eval()
        return self

    def init_weights(self) -> None:
        """Only what is trained: a frozen detector's weights come from its checkpoint, and a RoI head's may."""
        if self.trains == "roi_head":
            return
        trained = self.base if self.trains == "detector" else getattr(self, self.trains)
        if hasattr(trained, "init_weights"):
            trained.init_weights()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """torch's way of loading, which tells its caller what did not fit."""
        weights: Any = copy.copy(state_dict)
        adapt_weights(self, weights, prefix="")
        return self.base.load_state_dict(weights, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *others: Any) -> None:  # type: ignore[override]
        """mmengine's way of loading, which would only warn of what did not fit."""
        adapt_weights(self, state_dict, prefix)
        check_weights(self, state_dict, prefix, PARTS)
        self.base._load_from_state_dict(state_dict, prefix, *others)

    # From pixels to detections

    @contextmanager
    def _detector_for(self, inputs: Tensor, samples: SampleList) -> Iterator[Any]:
        """`base` as it runs on this batch: in its precision, and with dense necks that know the padding."""
        with (
            self._in_own_precision() as detector,
            substituted(detector, necks_told_extents(detector, inputs, samples)) as informed_detector,
        ):
            yield informed_detector

    def _in_own_precision(self) -> AbstractContextManager:
        return in_mixed_precision(self.base) if self.amp else nullcontext(self.base)

    def _in_own_layout(self, inputs: Tensor) -> Tensor:
        return inputs.contiguous(memory_format=channels_last) if self.channels_last else inputs

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        """mmdet's call, which is not told where the padding is. `extract_maps` is."""
        with self._in_own_precision() as detector:
            return detector.extract_feat(self._in_own_layout(batch_inputs))

    def extract_maps(self, inputs: Tensor, samples: SampleList) -> Sequence[Tensor]:
        """The feature maps that `candidates`, `detect` and `describe` take."""
        with self._detector_for(inputs, samples) as detector:
            return self.source.reading(detector).extract_maps(self._in_own_layout(inputs), samples)

    def unfamiliar_maps(self, inputs: Tensor, samples: SampleList) -> Sequence[Tensor]:
        """In their place, for the images that learned NMS trains on."""
        with self._detector_for(inputs, samples) as detector:
            return self.source.reading(detector).unfamiliar_maps(self._in_own_layout(inputs), samples)

    def propose(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        """A two-stage detector's proposals, as at test time."""
        with self._in_own_precision() as detector:
            return detector.rpn_head.predict(maps, samples, rescale=False)

    def candidates(
        self, maps: Sequence[Tensor], samples: SampleList, min_score: float, shortlist: Shortlist | None = None
    ) -> Detections:
        """The detector's boxes above `min_score`, before duplicates are removed."""
        with self._in_own_precision() as detector:
            return self.source.reading(detector).candidates(maps, samples, min_score, shortlist)

    def shortlist(self, maps: Sequence[Tensor], samples: SampleList) -> Detections:
        """The candidates that learned NMS looks at."""
        return self.candidates(maps, samples, self.post_processor.candidate_thr, self.post_processor.shortlist)

    def detect(self, maps: Sequence[Tensor], samples: SampleList) -> Detections:
        """The detections after duplicate removal, learned or the detector's own."""
        if self.post_processor is None:
            candidates = self.candidates(maps, samples, self.source.own_min_score)
            return self.source.suppress(candidates, len(samples))
        candidates = self.shortlist(maps, samples)
        with self._in_nms_precision(candidates):
            found = self.post_processor.predict(candidates, shortlisted=True)
        return found.clipped([sample.img_shape for sample in samples])

    def describe(self, maps: Sequence[Tensor], samples: SampleList, given: list[InstanceData]) -> Detections:
        """Given boxes, in the pixels of the network's input, as detections."""
        with self._in_own_precision() as detector:
            return self.source.reading(detector).describe(maps, samples, given)

    def _in_nms_precision(self, candidates: Detections) -> AbstractContextManager:
        return autocast(candidates.boxes.device, self.amp and self.post_processor.rescorer.takes_16_bits)

    # mmdet's three modes

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList | None = None) -> Any:
        return self.base._forward(self._in_own_layout(batch_inputs), batch_data_samples)

    def predict(self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True) -> SampleList:
        """Sets `pred_instances` and, with a relation head, `pred_relations`."""
        inputs, samples = batch_inputs, batch_data_samples
        has_kept_maps = self.trains == "roi_head" and self.frozen_pass.cache_dir is not None
        if self.post_processor is None and self.relation_head is None and not (self.applies_nms or has_kept_maps):
            with self._detector_for(inputs, samples) as detector:
                return detector.predict(self._in_own_layout(inputs), samples, rescale=rescale)

        maps = self._kept_maps(inputs, samples) if has_kept_maps else self.extract_maps(inputs, samples)
        given = given_instances(samples)
        found = self.detect(maps, samples) if given is None else self.describe(maps, samples, given)
        if self.relation_head is not None:
            with autocast(inputs.device, self.amp):
                found, triplets = self.relater.predict(
                    found,
                    ImageBatch.of(samples, inputs, maps[0], self.source.strides[0]),
                    boxes_given=given is not None,
                    labels_given=given is not None and "labels" in given[0],
                    asked=given_pairs(samples),
                    all_triplets=self.all_triplets,
                )
            for sample, relations in zip(samples, relations_by_image(triplets, found, len(samples))):
                sample.pred_relations = relations

        with self._in_own_precision() as detector:
            results = self.source.reading(detector).finish(maps, found.by_image(len(samples)), samples, rescale)
        return self.add_pred_to_datasample(samples, results)

    def _kept_maps(self, inputs: Tensor, samples: SampleList) -> Sequence[Tensor]:
        """Also gives the samples their kept `proposals`."""
        maps, proposals = self.frozen_pass.regions(self, inputs, samples)
        for sample, own in zip(samples, proposals):
            sample.proposals = own
        return maps

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        inputs, samples = batch_inputs, batch_data_samples
        if self.trains == "detector":
            return self._detector_loss(inputs, samples)
        if self.trains == "roi_head":
            maps, proposals = self.frozen_pass.regions(self, inputs, samples)
            with self._in_own_precision() as detector:
                return box_branch_loss(detector.roi_head, maps, proposals, samples)
        if self.trains == "post_processor":
            return self._nms_loss(self.frozen_pass.candidates(self, inputs, samples), samples)

        if "gt_relations" not in samples[0]:
            raise MMRelError("The training pipeline gives no relations. It needs LoadRelations and PackRelationInputs.")
        if self.simulated_detector is None:
            found, finest_map = self.frozen_pass.objects(self, inputs, samples)
        else:
            found, finest_map = self.simulated_detector.detect(samples, self.source.num_classes), inputs[:, :0]
        images = ImageBatch.of(samples, inputs, finest_map, self.source.strides[0])
        stage_loss = self.relater.filter_loss if self.trains == "pair_filter" else self.relater.head_loss
        with autocast(inputs.device, self.amp):
            return stage_loss(found, images, samples)

    def _detector_loss(self, inputs: Tensor, samples: SampleList) -> dict:
        with self._detector_for(inputs, samples) as detector:
            if self.post_processor is None:
                return detector.loss(self._in_own_layout(inputs), samples)
            if not isinstance(getattr(detector, "roi_head", None), RelationRoIHead):
                raise MMRelError(
                    "Only RelationRoIHead trains learned NMS jointly. Train the detector alone, and then "
                    "`mmrel train learned-nms --detector CHECKPOINT`."
                )
            roi_head = RoIHeadTrainingNMS(detector.roi_head, self._nms_loss)
            with substituted(detector, dict(roi_head=roi_head)) as joint_detector:
                return joint_detector.loss(self._in_own_layout(inputs), samples)

    def _nms_loss(self, candidates: Detections, samples: SampleList) -> dict:
        with self._in_nms_precision(candidates):
            return self.post_processor.loss(candidates, samples)


def _build_detector(base: str, arguments: dict, fast: bool) -> BaseDetector:
    base_class = MODELS.get(base)
    if not (isinstance(base_class, type) and issubclass(base_class, BaseDetector)):
        raise MMRelError(f"model.base is {base!r}, which is not a registered detector.")
    cfg = ConfigDict(copy.deepcopy(arguments))  # mmdet's constructors write into their configs.
    return base_class(**(with_fast_modules(cfg) if fast else cfg))
