"""The whole model, from a photo's pixels to its boxes and triplets."""

import copy
from typing import Any

import torch
from mmdet.datasets.transforms import Resize
from mmdet.structures import DetDataSample
from torch import Tensor
from torch.nn import functional as F

from mmrel.engine.export.tracing import Graph
from mmrel.runtime import INPUT, OUTPUTS


class WholeGraph(Graph):
    """`RelationDetector.predict`, after its pipeline's `resize` and its data preprocessor."""

    outputs = OUTPUTS

    def __init__(self, model: Any, resize: Resize) -> None:
        super().__init__()
        self.model = copy.copy(model)
        self.model.applies_nms = True  # The same boxes as by mmdet's NMS, which cannot be traced.
        self.resize = resize
        # As large as an input gets: mmdet's RPN would record no limit for a level whose anchors stay below it.
        shape = (*sorted(resize.scale), 3)
        self.example = {INPUT: torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))}

    def compute(self, image: Tensor) -> tuple[Tensor, ...]:
        """`image` is [H, W, 3] in RGB."""
        pixels, sample = self.prepare(image)
        (sample,) = self.model.predict(pixels, [sample])

        found = sample.pred_instances
        if "pred_relations" not in sample:
            return found.bboxes, found.scores, found.labels, torch.zeros(0, 3, dtype=torch.long), torch.zeros(0)
        relations = sample.pred_relations
        triplets = torch.stack([relations.subjects, relations.labels, relations.objects], dim=1)
        return found.bboxes, found.scores, found.labels, triplets, relations.scores

    def prepare(self, image: Tensor) -> tuple[Tensor, DetDataSample]:
        """The network's input [1, 3, height, width], and its sample."""
        size = self._resized_size(image)
        pixels = self._padded(self._normalised(self._resized(image, size)))
        return pixels, _sample(image, size, pixels)

    def _resized_size(self, image: Tensor) -> Tensor:
        """[2] as height, width, by mmcv's rule and in its precision."""
        scale = self.resize.scale
        if not self.resize.keep_ratio:
            return torch.tensor(scale[::-1])
        sides = torch.tensor(image.shape[:2], dtype=torch.float64)
        short_limit, long_limit = torch.tensor(sorted(scale), dtype=torch.float64)
        zoom = torch.minimum(long_limit / sides.max(), short_limit / sides.min())
        return (sides * zoom + 0.5).long().clamp(min=1)

    def _resized(self, image: Tensor, size: Tensor) -> Tensor:
        """[1, 3, height, width]. OpenCV takes one step. Pillow antialiases, and rounds after each axis."""
        planes = image.permute(2, 0, 1)[None].float()
        height, width = size
        if self.resize.backend != "pillow":
            return _rounded(F.interpolate(planes, (height, width), mode="bilinear"))
        for step in ((planes.shape[2], width), (height, width)):
            planes = _rounded(F.interpolate(planes, step, mode="bilinear", antialias=True))
        return planes

    def _normalised(self, rgb: Tensor) -> Tensor:
        preprocessor = self.model.data_preprocessor  # It is written for BGR, which it may or may not turn round.
        pixels = rgb if preprocessor._channel_conversion else rgb.flip(1)
        return (pixels - preprocessor.mean) / preprocessor.std if preprocessor._enable_normalize else pixels

    def _padded(self, pixels: Tensor) -> Tensor:
        preprocessor = self.model.data_preprocessor
        divisor = preprocessor.pad_size_divisor
        if divisor == 1:
            return pixels
        below, right = ((side + divisor - 1) // divisor * divisor - side for side in pixels.shape[2:])
        return F.pad(pixels, (0, right, 0, below), value=preprocessor.pad_value)


def _rounded(pixels: Tensor) -> Tensor:
    """To whole grey levels, with halves going up."""
    return (pixels + 0.5).floor()


def _sample(image: Tensor, size: Tensor, pixels: Tensor) -> DetDataSample:
    """What the pipeline and the preprocessor would tell the detector."""
    height, width = size
    facts = dict(
        ori_shape=tuple(image.shape[:2]),
        img_shape=(height, width),
        scale_factor=(width / image.shape[1], height / image.shape[0]),
        pad_shape=tuple(pixels.shape[2:]),
        batch_input_shape=tuple(pixels.shape[2:]),
        picture=image.flip(2),
    )
    sample = DetDataSample()
    for name, value in facts.items():  # `set_metainfo` would copy them, and a copy is not traced.
        sample.set_field(value, name, field_type="metainfo")
    return sample
