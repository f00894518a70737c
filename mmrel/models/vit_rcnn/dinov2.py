"""DINOv2 (Oquab et al. 2023), frozen, with its modules named as in the weights on Hugging Face.

`HuggingFaceBackbone` runs it too. But mmdet imports transformers wherever that is installed, which adds seconds to
every command, so the default recipe does not ask for it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional as F

_HEAD_CHANNELS = 64
_TRAINED_GRID = 37  # Patches along a side, at 518 pixels.


class _Scale(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lambda1 = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.lambda1


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        projections = nn.ModuleDict({name: nn.Linear(channels, channels) for name in ("query", "key", "value")})
        output = nn.ModuleDict(dict(dense=nn.Linear(channels, channels)))
        self.norm1 = nn.LayerNorm(channels, eps=1e-6)
        self.attention: Any = nn.ModuleDict(dict(attention=projections, output=output))
        self.layer_scale1 = _Scale(channels)
        self.norm2 = nn.LayerNorm(channels, eps=1e-6)
        self.mlp = nn.ModuleDict(dict(fc1=nn.Linear(channels, 4 * channels), fc2=nn.Linear(4 * channels, channels)))
        self.layer_scale2 = _Scale(channels)

    def forward(self, x: Tensor) -> Tensor:
        """[B, N, C]."""
        normalised = self.norm1(x)
        query, key, value = (
            projection(normalised).unflatten(2, (-1, _HEAD_CHANNELS)).transpose(1, 2)  # [B, heads, N, 64]
            for projection in self.attention.attention.values()
        )
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = x + self.layer_scale1(self.attention.output.dense(attended))
        hidden = F.gelu(self.mlp["fc1"](self.norm2(x)))
        return x + self.layer_scale2(self.mlp["fc2"](hidden))


class _Embeddings(nn.Module):
    def __init__(self, channels: int, patch_size: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, channels))
        self.mask_token = nn.Parameter(torch.zeros(1, channels))  # Only pre-training uses it.
        self.position_embeddings = nn.Parameter(torch.zeros(1, 1 + _TRAINED_GRID**2, channels))
        self.patch_embeddings = nn.ModuleDict(dict(projection=nn.Conv2d(3, channels, patch_size, stride=patch_size)))

    def forward(self, images: Tensor) -> Tensor:
        """[B, 1 + rows × columns, C], with the class token first."""
        patches = self.patch_embeddings["projection"](images)  # [B, C, rows, columns]
        trained_places = self.position_embeddings[:, 1:].mT.unflatten(2, (_TRAINED_GRID, _TRAINED_GRID))
        places = F.interpolate(trained_places, patches.shape[2:], mode="bicubic")
        first = (self.cls_token + self.position_embeddings[:, :1]).expand(len(images), -1, -1)
        return torch.cat([first, (patches + places).flatten(2).mT], dim=1)


@MODELS.register_module()
class FrozenDINOv2(BaseModule):
    """The small model by default. The base one has 768 `channels`.

    Args:
        out_layers: the blocks whose outputs are returned, counted from 1.
    """

    patch_size = 14

    def __init__(
        self, channels: int = 384, depth: int = 12, out_layers: Sequence[int] = (4, 8, 12), init_cfg: dict | None = None
    ) -> None:
        super().__init__(init_cfg)
        self.out_layers = out_layers
        self.embeddings = _Embeddings(channels, self.patch_size)
        self.encoder: Any = nn.ModuleDict(dict(layer=nn.ModuleList(_Block(channels) for _ in range(depth))))
        self.layernorm = nn.LayerNorm(channels, eps=1e-6)  # It serves only a classifier, but the weights have it.
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """From [B, 3, H, W] to [B, C, H / 14, W / 14] for each of `out_layers`."""
        grid = (images.shape[2] // self.patch_size, images.shape[3] // self.patch_size)
        x = self.embeddings(images)
        maps = []
        for number, block in enumerate(self.encoder.layer, start=1):
            x = block(x)
            if number in self.out_layers:
                maps.append(x[:, 1:].mT.unflatten(2, grid))
        return tuple(maps)
