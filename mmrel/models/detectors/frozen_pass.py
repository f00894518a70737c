"""What the later stages learn from: the outputs of a frozen detector, one image at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmrel.models.detectors.output_cache import OutputCache, fingerprint
from mmrel.models.sources import GivenBoxes
from mmrel.structures import Detections


class FrozenPass:
    """Runs a `RelationDetector`'s detector on each image alone, so that the result does not depend on the batch.

    Args:
        settings: a text that changes when the detector's config does.
        zooms: factors of width and height. For learned NMS, each image is stretched by one of them, at random.
        cache_dir, cache_bytes: where outputs are kept, and up to what size. By default they are not.
    """

    def __init__(
        self,
        settings: str,
        zooms: Sequence[Sequence[float]] | None = None,
        cache_dir: str | Path | None = None,
        cache_bytes: float = 0,
    ) -> None:
        self.settings = settings
        self.zooms = zooms or [(1, 1)]
        self.cache_dir = cache_dir
        self.cache_bytes = cache_bytes
        self._cache: OutputCache | None = None

    def regions(self, model: Any, inputs: Tensor, samples: SampleList) -> tuple[list[Tensor], list[InstanceData]]:
        """What a RoI head is given: the batch's maps, and each image's proposals."""
        per_image = [
            self._on_one_image(model, padded, _without_annotations(sample), "regions", _maps_and_proposals)
            for padded, sample in zip(inputs, samples)
        ]
        levels = zip(*(one["maps"] for one in per_image))
        proposals = [InstanceData(bboxes=one["boxes"], scores=one["scores"]) for one in per_image]
        return [_padded_batch(level) for level in levels], proposals

    def candidates(self, model: Any, inputs: Tensor, samples: SampleList) -> Detections:
        """What learned NMS looks at, in the pixels of `inputs`."""
        zooms = self.zooms if model.source.any_size else [(1, 1)]
        choices = torch.randint(len(zooms), (len(samples),)).tolist()
        per_image = []
        for padded, sample, choice in zip(inputs, samples, choices):
            compute = partial(_zoomed_candidates, zoom=zooms[choice])
            fields = self._on_one_image(model, padded, sample, f"candidates {zooms[choice]}", compute)
            per_image.append(Detections(**fields))
        return Detections.batch(per_image)

    def objects(self, model: Any, inputs: Tensor, samples: SampleList) -> tuple[Detections, Tensor]:
        """For each image, by the toss of a coin, the detections or the annotated boxes. And the finest map.

        Detections teach what test time looks like; annotated boxes serve given-box tasks, and cover what a weak
        detector misses.
        """
        if isinstance(model.base, GivenBoxes):
            return model.source.describe([], samples, [sample.gt_instances for sample in samples]), inputs

        tosses = torch.randint(2, (len(samples),)).tolist()
        per_image, finest_maps = [], []
        for padded, sample, toss in zip(inputs, samples, tosses):
            outputs = self._on_one_image(model, padded, sample, "objects", _detected_and_annotated)
            per_image.append(Detections(**outputs["annotated" if toss else "detected"]))
            finest_maps.append(outputs["finest_map"])
        return Detections.batch(per_image), _padded_batch(finest_maps)

    @torch.no_grad()
    def _on_one_image(
        self, model: Any, padded: Tensor, sample: DetDataSample, job: str, compute: Callable[..., dict]
    ) -> dict:
        """`compute(model, pixels, sample)` without the batch's padding, or what the cache has for this `job`."""
        height, width = sample.get("pad_shape", padded.shape[1:])[:2]
        pixels = padded[None, :, :height, :width]
        run = partial(compute, model, pixels, sample.new())
        if self.cache_dir is None:
            return run()
        if self._cache is None:  # Not before the first step: until then the weights may still be loaded.
            self._cache = OutputCache(Path(self.cache_dir), self._fingerprint(model), self.cache_bytes)
        inputs = [pixels]
        if "gt_instances" in sample:
            inputs += [sample.gt_instances.bboxes, sample.gt_instances.labels]
        if "proposals" in sample:
            inputs.append(sample.proposals.bboxes)
        return self._cache.get(f"{job} {sample.img_shape}", inputs, run)

    def _fingerprint(self, model: Any) -> str:
        without_effect = (f"{model.trains}.", "pair_filter.", "relation_head.")
        weights = [value for name, value in model.state_dict().items() if not name.startswith(without_effect)]
        return fingerprint(self.settings, weights)


def _without_annotations(sample: DetDataSample) -> DetDataSample:
    return DetDataSample(metainfo=sample.metainfo)


def _maps_and_proposals(model: Any, pixels: Tensor, sample: DetDataSample) -> dict:
    maps = _maps(model, pixels, sample)
    (proposals,) = model.propose(maps, [sample])
    return dict(maps=list(maps), boxes=proposals.bboxes, scores=proposals.scores)


def _zoomed_candidates(model: Any, pixels: Tensor, sample: DetDataSample, zoom: Sequence[float]) -> dict:
    stretched = pixels if tuple(zoom) == (1, 1) or "proposals" in sample else _stretched(pixels, zoom)
    y_factor = stretched.shape[2] / pixels.shape[2]
    x_factor = stretched.shape[3] / pixels.shape[3]
    height, width = sample.img_shape[:2]
    sample.set_metainfo(dict(img_shape=(round(height * y_factor), round(width * x_factor))))
    sample.set_metainfo(dict(batch_input_shape=tuple(stretched.shape[2:])))
    found = model.shortlist(model.unfamiliar_maps(stretched, [sample]), [sample])
    boxes = found.boxes / found.boxes.new_tensor([x_factor, y_factor, x_factor, y_factor])
    return vars(replace(found, boxes=boxes))


def _detected_and_annotated(model: Any, pixels: Tensor, sample: DetDataSample) -> dict:
    maps = _maps(model, pixels, sample)
    found = model.detect(maps, [sample])
    detected = found[model.relater.worth_pairing(found)].compact()
    truth = InstanceData(bboxes=sample.gt_instances.bboxes, labels=sample.gt_instances.labels)
    annotated = model.describe(maps, [sample], [truth])
    return dict(detected=vars(detected), annotated=vars(annotated), finest_map=maps[0])


def _maps(model: Any, pixels: Tensor, sample: DetDataSample) -> Sequence[Tensor]:
    sample.set_metainfo(dict(batch_input_shape=tuple(pixels.shape[2:])))
    return model.extract_maps(pixels, [sample])


def _stretched(pixels: Tensor, zoom: Sequence[float]) -> Tensor:
    height, width = pixels.shape[2:]
    step = 64 if height % 64 == width % 64 == 0 else 32  # Some necks need sizes that their strides divide.
    new_width = step * max(round(width * zoom[0] / step), 1)
    new_height = step * max(round(height * zoom[1] / step), 1)
    return F.interpolate(pixels, (new_height, new_width), mode="bilinear")


def _padded_batch(maps: Sequence[Tensor]) -> Tensor:
    """[B, C, H, W], from maps [1, C, h, w] of any sizes."""
    height = max(one.shape[2] for one in maps)
    width = max(one.shape[3] for one in maps)
    return torch.cat([F.pad(one, (0, width - one.shape[3], 0, height - one.shape[2])) for one in maps])
