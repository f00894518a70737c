"""What the later stages learn from: the outputs of a frozen detector, one image at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmrel.models.candidates.given import GivenBoxes
from mmrel.models.detectors.output_cache import OutputCache
from mmrel.structures import Detections


class FrozenOutputs:
    """Runs a `RelationDetector`'s detector on each image alone, so that the result does not depend on the batch."""

    def __init__(self, detector: Any) -> None:
        self.detector = detector
        self.cache: OutputCache | None = None
        self.zooms: Sequence[Sequence[float]] = [(1, 1)]

    def candidates(self, inputs: Tensor, samples: SampleList) -> Detections:
        """What learned NMS looks at, with each image stretched by one of `zooms` on its way through the detector."""
        detector = self.detector

        def compute(pixels: Tensor, sample: DetDataSample, zoom: Sequence[float]) -> dict:
            stretched, factors = _stretched(pixels, sample, zoom if detector.adapter.any_size else (1, 1))
            found = detector.shortlist(self._maps(stretched, sample), [sample])
            return vars(replace(found, boxes=found.boxes / factors))

        zooms = [self.zooms[i] for i in torch.randint(len(self.zooms), (len(samples),))]
        jobs = [(f"candidates {zoom}", partial(compute, zoom=zoom)) for zoom in zooms]
        return Detections.batch([Detections(**one) for one in self._each(inputs, samples, jobs)])

    def objects(self, inputs: Tensor, samples: SampleList) -> tuple[Detections, Tensor]:
        """For each image, by the toss of a coin, the detections or the annotated boxes. And the finest map.

        Detections teach what test time looks like; annotated boxes serve given-box tasks, and cover what a weak
        detector misses.
        """
        if isinstance(self.detector, GivenBoxes):
            return self.detector.adapter.describe([], [sample.gt_instances for sample in samples]), inputs

        def compute(pixels: Tensor, sample: DetDataSample) -> dict:
            maps = self._maps(pixels, sample)
            found = self.detector.detect(maps, [sample])
            truth = InstanceData(bboxes=sample.gt_instances.bboxes, labels=sample.gt_instances.labels)
            kinds = found[self.detector.worth_pairing(found)].compact(), self.detector.adapter.describe(maps, [truth])
            return dict(kinds=[vars(kind) for kind in kinds], finest_map=maps[0])

        outputs = self._each(inputs, samples, [(f"objects {self.detector.pairing}", compute)] * len(samples))
        tosses = torch.randint(2, (len(samples),)).tolist()
        detections = Detections.batch([Detections(**one["kinds"][toss]) for one, toss in zip(outputs, tosses)])
        return detections, _stack([one["finest_map"] for one in outputs])

    def _maps(self, pixels: Tensor, sample: DetDataSample) -> Sequence[Tensor]:
        sample.set_metainfo(dict(batch_input_shape=tuple(pixels.shape[2:])))
        with self.detector.seeing(pixels, [sample]):
            return self.detector.extract_feat(pixels)

    @torch.no_grad()
    def _each(self, inputs: Tensor, samples: SampleList, jobs: Sequence[tuple[str, Callable[..., dict]]]) -> list[dict]:
        """Each image has a job: its name, and a function of the pixels and the sample."""
        outputs = []
        for padded, sample, (what, compute) in zip(inputs, samples, jobs):
            height, width = sample.get("pad_shape", padded.shape[1:])[:2]
            run = partial(compute, pixels := padded[None, :, :height, :width], sample.new())
            key = [pixels, sample.gt_instances.bboxes, sample.gt_instances.labels]
            key += [sample.proposals.bboxes] if "proposals" in sample else []
            outputs.append(self.cache.get(f"{what} {sample.img_shape}", key, run) if self.cache else run())
        return outputs


def _stretched(pixels: Tensor, sample: DetDataSample, zoom: Sequence[float]) -> tuple[Tensor, Tensor]:
    """The pixels, and the factors of their x, y, x and y. Changes the sample's `img_shape` to match."""
    if tuple(zoom) == (1, 1) or "proposals" in sample:
        return pixels, pixels.new_ones(4)
    old = pixels.shape[2:]
    step = 64 if old[0] % 64 == old[1] % 64 == 0 else 32  # Some necks need sizes that their strides divide.
    new = [step * max(round(side * factor / step), 1) for side, factor in zip(old, zoom[::-1])]
    y, x = (after / before for after, before in zip(new, old))
    sample.set_metainfo(dict(img_shape=(round(sample.img_shape[0] * y), round(sample.img_shape[1] * x))))
    return F.interpolate(pixels, new, mode="bilinear"), pixels.new_tensor([x, y, x, y])


def _stack(maps: list[Tensor]) -> Tensor:
    height, width = (max(one.shape[axis] for one in maps) for axis in (2, 3))
    return torch.cat([F.pad(one, (0, width - one.shape[3], 0, height - one.shape[2])) for one in maps])
