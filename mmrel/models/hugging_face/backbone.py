"""One of transformers' backbones, such as DINOv2, for any mmdet detector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.models.hugging_face.files import CONFIG_FILE, read_settings
from mmrel.models.hugging_face.settings import (
    backbone_types,
    build_config,
    import_transformers,
    reporting,
    settings_from_file,
)
from mmrel.models.hugging_face.weights import load_network


def read_backbone_settings(pretrained: str) -> dict:
    """What `HuggingFaceBackbone` needs to be built without `pretrained`."""
    return settings_from_file(read_settings(pretrained, CONFIG_FILE), backbone_types(), pretrained)


@MODELS.register_module()
class HuggingFaceBackbone(nn.Module):
    """Any model that `AutoBackbone` builds. A ViT's maps all have the stride of its patches: 14 for DINOv2.

    Args:
        pretrained: "hf://NAME" or a folder. `init_weights` loads its weights.
        settings: the transformers config. By default that of `pretrained`. Training writes it into the stored config.
        out_indices: the stages that give a map, where 0 is the stem. By default those in `settings`, or the last.
        frozen: train none of it.
    """

    def __init__(
        self,
        pretrained: str | None = None,
        settings: Mapping | None = None,
        out_indices: Sequence[int] | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__()
        if settings is None and pretrained is None:
            raise MMRelError('HuggingFaceBackbone needs pretrained="hf://NAME", or the settings of a model.')
        settings = dict(settings or read_backbone_settings(str(pretrained)))
        if out_indices is not None:
            settings.update(out_indices=list(out_indices), out_features=None)
        config = build_config(settings, backbone_types(), what="HuggingFaceBackbone")
        with reporting("HuggingFaceBackbone"):
            self.network = import_transformers().MODEL_FOR_BACKBONE_MAPPING[type(config)](config)
        self.pretrained = pretrained
        self.frozen = frozen
        for name, parameter in self.network.named_parameters():
            is_unused = name.endswith("mask_token")  # Only pre-training masks patches.
            parameter.requires_grad_(not (frozen or is_unused))

    def init_weights(self) -> None:
        if self.pretrained is not None:
            trained = load_network(type(self.network), self.network.config, self.pretrained, is_backbone=True)
            self.network.load_state_dict(trained.state_dict())

    def train(self, mode: bool = True) -> HuggingFaceBackbone:
        super().train(mode)
        if self.frozen:
            self.network.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """From [B, 3, H, W] to [B, C, H / stride, W / stride] for each of `out_indices`."""
        return tuple(self.network(images).feature_maps)
