"""Joins a ViT's tokens with a thin CNN on the pixels."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.vit_rcnn.views import Views, read_tokens


def _conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = _conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x)


@MODELS.register_module()
class PixelTokenNeck(nn.Module):
    """Tokens know what an object is, but are too coarse for its edges. The CNN, trained from scratch, finds those.

    It returns a pyramid with the strides 8, 16, 32 and 64, and then the projected tokens at a stride of 16, and
    perhaps the raw ones. Numbers in its layers' names are strides. The pixels' sides must be multiples of 32.

    Args:
        in_channels: of the tokens, over all the ViT's layers that are read.
        channels: of the pyramid.
        token_channels: of the projected tokens.
        raw_channels: so many of the tokens' last channels are returned as they are, for `ClassMeans`.
        channel_dropout: the share of the tokens' channels that a training view lacks. An image's tokens never change,
            so with all of them the detector would learn it by heart.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int = 64,
        token_channels: int = 256,
        raw_channels: int = 0,
        dropout: float = 0.1,
        channel_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.raw_channels = raw_channels
        wide = 2 * channels
        self.project = nn.Linear(in_channels, token_channels)
        self.dropout = nn.Dropout(dropout)
        self.channel_dropout = nn.Dropout(channel_dropout)
        self.tokens8 = nn.Linear(token_channels, channels)
        self.tokens16 = nn.Conv2d(token_channels, wide, 1)

        self.pixels8 = nn.Sequential(
            _conv(3, 16, stride=2), _conv(16, 32, stride=2), _Residual(32), _conv(32, channels, stride=2)
        )
        self.pixels8.append(_Residual(channels))
        self.mix8 = _Residual(channels)
        self.down16 = _conv(channels, wide, stride=2)
        self.mix16 = _Residual(wide)
        self.down32 = nn.Sequential(_conv(wide, wide, stride=2), _Residual(wide))

        self.lateral16 = nn.Conv2d(wide, channels, 1)
        self.lateral32 = nn.Conv2d(wide, channels, 1)
        self.out8 = _conv(channels, channels)
        self.out16 = _conv(channels, channels)
        self.out32 = _conv(channels, channels)
        self.out64 = _conv(channels, channels, stride=2)
        self.to(memory_format=torch.channels_last)

    def forward(self, views: Views) -> tuple[Tensor, ...]:
        from_pixels = self.pixels8(views.pixels.contiguous(memory_format=torch.channels_last))
        height, width = from_pixels.shape[2:]
        thinned = [tokens * self.channel_dropout(torch.ones_like(tokens[0, 0])) for tokens in views.tokens]
        projected = [self.project(tokens) for tokens in thinned]  # [rows, columns, token_channels] each
        narrow = [self.tokens8(self.dropout(F.gelu(tokens))) for tokens in projected]
        from_tokens = _in_windows(narrow, views.windows, height, width)
        token_map = _in_windows(projected, views.windows, height // 2, width // 2)

        x8 = self.mix8(from_pixels + from_tokens.to(from_pixels.dtype))
        x16 = self.mix16(self.down16(x8) + self.tokens16(F.gelu(token_map)))
        x32 = self.down32(x16)

        top_down32 = self.lateral32(x32)
        top_down16 = self.lateral16(x16) + F.interpolate(top_down32, x16.shape[2:])
        top_down8 = x8 + F.interpolate(top_down16, x8.shape[2:])
        level32 = self.out32(top_down32)
        maps = self.out8(top_down8), self.out16(top_down16), level32, self.out64(level32), token_map
        if not self.raw_channels:
            return maps
        raw = [tokens[:, :, -self.raw_channels :] for tokens in views.tokens]
        return *maps, _in_windows(raw, views.windows, height // 2, width // 2)


def _in_windows(tokens: list[Tensor], windows: Tensor, height: int, width: int) -> Tensor:
    """[B, C, height, width], from each image's own [rows, columns, C]."""
    maps = [read_tokens(own, window, height, width) for own, window in zip(tokens, windows)]
    return torch.stack(maps).permute(0, 3, 1, 2)
