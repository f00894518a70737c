"""What the later stages learn from: the outputs of a frozen detector, one image at a time."""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmrel.models.detectors.output_cache import OutputCache
from mmrel.structures import Detections


class FrozenOutputs:
    """Runs a `RelationDetector`'s detector on each image alone, so that the result does not depend on the batch."""

    def __init__(self, detector: Any) -> None:
        self.detector = detector
        self.cache: OutputCache | None = None

    def candidates(self, inputs: Tensor, samples: SampleList) -> Detections:
        """The boxes before duplicate removal."""
        min_score = self.detector.post_processor.candidate_thr

        def compute(maps: list[Tensor], sample: DetDataSample) -> dict:
            return vars(self.detector.adapter.candidates(maps, [sample], min_score).compact())

        outputs = self._each(f"candidates above {min_score}", inputs, samples, compute)
        return Detections.batch([Detections(**one) for one in outputs])

    def objects(self, inputs: Tensor, samples: SampleList) -> tuple[Detections, Tensor]:
        """For each image, by the toss of a coin, the detections or the annotated boxes. And the finest map.

        Detections teach what test time looks like; annotated boxes serve given-box tasks, and cover what a weak
        detector misses.
        """

        def compute(maps: list[Tensor], sample: DetDataSample) -> dict:
            found = self.detector.detect(maps, [sample])
            truth = InstanceData(bboxes=sample.gt_instances.bboxes, labels=sample.gt_instances.labels)
            kinds = found[self.detector.worth_pairing(found)].compact(), self.detector.adapter.describe(maps, [truth])
            return dict(kinds=[vars(kind) for kind in kinds], finest_map=maps[0])

        outputs = self._each(f"objects {self.detector.pairing}", inputs, samples, compute)
        tosses = torch.randint(2, (len(samples),)).tolist()
        detections = Detections.batch([Detections(**one["kinds"][toss]) for one, toss in zip(outputs, tosses)])
        return detections, _stack([one["finest_map"] for one in outputs])

    @torch.no_grad()
    def _each(self, what: str, inputs: Tensor, samples: SampleList, compute: Callable[..., dict]) -> list[dict]:
        outputs = []
        for padded, sample in zip(inputs, samples):
            height, width = sample.get("pad_shape", padded.shape[1:])[:2]
            pixels, alone = padded[None, :, :height, :width], sample.new()
            alone.set_metainfo(dict(batch_input_shape=(height, width)))

            def run(pixels: Tensor = pixels, alone: DetDataSample = alone) -> dict:
                return compute(self.detector.extract_feat(pixels), alone)

            key = [pixels, sample.gt_instances.bboxes, sample.gt_instances.labels]
            key += [sample.proposals.bboxes] if "proposals" in sample else []
            outputs.append(self.cache.get(f"{what} {sample.img_shape}", key, run) if self.cache else run())
        return outputs


def _stack(maps: list[Tensor]) -> Tensor:
    height, width = (max(one.shape[axis] for one in maps) for axis in (2, 3))
    return torch.cat([F.pad(one, (0, width - one.shape[3], 0, height - one.shape[2])) for one in maps])
