"""A two-stage detector on a frozen ViT, which sees each image once however long the rest trains."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.models import TwoStageDetector
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from torch import Tensor
from torch.nn import functional as F

from mmrel.models.detectors.output_cache import OutputCache, fingerprint
from mmrel.models.sources import RoISource
from mmrel.models.vit_rcnn.views import RandomViews, Views


@MODELS.register_module()
class ViTRCNN(TwoStageDetector):
    """Its `backbone` is a frozen ViT and its `neck` a `PixelTokenNeck`. It augments its training images itself.

    Args:
        patch_size: the ViT's.
        num_patches: along an image's longer side. The ViT sees it resized to that, whatever the pipeline's scale.
        views: `RandomViews`' arguments.
        token_cache: the `folder` and the `max_bytes` for keeping tokens. Training sets it.
        detector: `TwoStageDetector`'s arguments.
    """

    def __init__(
        self,
        patch_size: int = 14,
        num_patches: int = 32,
        views: dict | None = None,
        token_cache: dict | None = None,
        **detector: Any,
    ) -> None:
        super().__init__(**detector)
        vit = {key: value for key, value in detector["backbone"].items() if key not in ("init_cfg", "pretrained")}
        self._vit_settings = repr((patch_size, num_patches, vit))
        self.patch_size = patch_size
        self.num_patches = num_patches
        self.random_view = RandomViews(**views or {})
        self.token_cache = token_cache
        self._cache: OutputCache | None = None

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        images = _without_padding(batch_inputs, batch_data_samples)
        pixels, windows, samples = zip(*map(self.random_view, images, batch_data_samples))
        views = Views(torch.cat(pixels), [self.tokens(image) for image in images], torch.stack(windows))
        return super().loss(views, list(samples))

    def predict(self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True) -> SampleList:
        return super().predict(self.whole_views(batch_inputs, batch_data_samples), batch_data_samples, rescale)

    def extract_feat(self, batch_inputs: Tensor | Views) -> tuple[Tensor, ...]:
        """mmdet's `loss` and `predict` pass the views on to this. In a plain tensor, padding counts as image."""
        return self.neck(batch_inputs if isinstance(batch_inputs, Views) else self.whole_views(batch_inputs, None))

    def whole_views(self, inputs: Tensor, samples: SampleList | None) -> Views:
        """The batch as it is. A window reaches past its image as far as the padding does."""
        images = list(inputs) if samples is None else _without_padding(inputs, samples)
        height, width = inputs.shape[2:]
        windows = [[0, 0, width / image.shape[2], height / image.shape[1]] for image in images]
        return Views(inputs, [self.tokens(image) for image in images], inputs.new_tensor(windows))

    @torch.no_grad()
    def tokens(self, image: Tensor) -> Tensor:
        """[rows, columns, D] for `image` [3, H, W]: those of the layers that the ViT returns, side by side."""
        if self.token_cache is None:
            return self._run_vit(image)["tokens"].float()
        if self._cache is None:  # Not before the first step: until then the weights may still be loaded.
            weights = fingerprint(self._vit_settings, self.backbone.state_dict().values())
            self._cache = OutputCache(Path(self.token_cache["folder"]), weights, self.token_cache["max_bytes"])
        return self._cache.get("tokens", [image], lambda: self._run_vit(image))["tokens"].float()

    def _run_vit(self, image: Tensor) -> dict[str, Tensor]:
        sides = torch.tensor(image.shape[1:], dtype=torch.float64)  # As a tensor, they stay free in an exported graph.
        grid = (self.num_patches * sides / sides.max()).round().clamp(min=1).long()
        size = list(self.patch_size * grid)
        maps = self.backbone(F.interpolate(image[None], size, mode="bilinear", antialias=True))
        layers = [F.layer_norm(level[0].permute(1, 2, 0).float(), level.shape[1:2]) for level in maps]
        return dict(tokens=torch.cat(layers, dim=2).half())  # Half the disk, and the same values with no cache.


def _without_padding(inputs: Tensor, samples: SampleList) -> list[Tensor]:
    return [padded[:, : sample.img_shape[0], : sample.img_shape[1]] for padded, sample in zip(inputs, samples)]


@TASK_UTILS.register_module()
class ViTRCNNSource(RoISource):
    reads = ViTRCNN

    def extract_maps(self, inputs: Tensor, samples: SampleList) -> Sequence[Tensor]:
        return self.detector.extract_feat(self.detector.whole_views(inputs, samples))

    def unfamiliar_maps(self, inputs: Tensor, samples: SampleList) -> Sequence[Tensor]:
        """The detector knows its training images by their tokens, but not by half of their channels."""
        views = self.detector.whole_views(inputs, samples)
        return self.detector.extract_feat(views._replace(tokens=list(map(_with_half_of_the_channels, views.tokens))))


def _with_half_of_the_channels(tokens: Tensor) -> Tensor:
    """`tokens` [rows, columns, D] choose the half themselves, so that kept outputs equal new ones."""
    seed = int(fingerprint("", [tokens[0, 0]])[:8], 16)
    is_kept = torch.rand(tokens.shape[2], generator=torch.Generator().manual_seed(seed)) < 0.5
    return 2 * tokens * is_kept.to(tokens.device)
