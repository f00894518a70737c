"""The paper's first appearance network, which mmdet has only in SSD's altered form."""

import torchvision
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor


@MODELS.register_module()
class VGG16Features(BaseModule):
    """torchvision's VGG16 up to fc7, as a backbone with one map [B, 4096, 1, 1]."""

    def __init__(self, init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        vgg = torchvision.models.vgg16(init_weights=False)
        self.features, self.avgpool, self.classifier = vgg.features, vgg.avgpool, vgg.classifier[:-1]

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        return (self.classifier(self.avgpool(self.features(crops)).flatten(1))[..., None, None],)
