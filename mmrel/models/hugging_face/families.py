"""What differs between transformers' detectors, and their configs do not state."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Family:
    """Layers are named as in the transformers model's `named_modules`.

    Attributes:
        processor: the class of its image processor, whose defaults fill what preprocessor_config.json leaves out.
        backbone_layer: the part that computes in 16 bits under mixed precision. No box is made in it.
        map_layer: a layer, or a list of them, whose outputs are the feature maps that the boxes are read from.
        reads_mask: whether it is told where the padding is. If not, it takes padding for a part of the image.
        softmax: a query has one class, and "no object" comes last. Otherwise each class has a sigmoid of its own.
        max_per_img: how many boxes its processor returns, if not one for each query.
        maps_are_tokens: `map_layer` gives a class token, the patches row by row, and then the queries.
        side_multiple: its processor rounds the image's sides down to multiples of this.
        antialias: whether its processor smooths an image as it shrinks it.
    """

    processor: str
    backbone_layer: str = "model.backbone"
    map_layer: str = "model.input_projection"
    reads_mask: bool = True
    softmax: bool = False
    max_per_img: int | None = None
    maps_are_tokens: bool = False
    side_multiple: int = 1
    antialias: bool = True


_DETR = Family(processor="DetrImageProcessor", softmax=True)
_CONDITIONAL_DETR = Family(processor="ConditionalDetrImageProcessor", max_per_img=100)
_DEFORMABLE_DETR = Family(processor="DeformableDetrImageProcessor", map_layer="model.input_proj", max_per_img=100)
_RT_DETR = Family(processor="RTDetrImageProcessor", map_layer="model.decoder_input_proj", reads_mask=False)
_LW_DETR = replace(_DEFORMABLE_DETR, backbone_layer="model.backbone.backbone", map_layer="model.backbone.projector")

# By the `model_type` in config.json.
FAMILIES = {
    "conditional_detr": _CONDITIONAL_DETR,
    "d_fine": _RT_DETR,
    "dab-detr": replace(_CONDITIONAL_DETR, backbone_layer="model.backbone.conv_encoder"),
    "deformable_detr": _DEFORMABLE_DETR,
    "deimv2": replace(_RT_DETR, backbone_layer="model.conv_encoder"),
    "detr": _DETR,
    "lw_detr": _LW_DETR,
    "rf_detr": replace(_LW_DETR, processor="RfDetrImageProcessor", max_per_img=None, antialias=False),
    "rt_detr": _RT_DETR,
    "rt_detr_v2": _RT_DETR,
    "table-transformer": replace(_DETR, backbone_layer="model.backbone.conv_encoder"),
    "yolos": Family(
        processor="YolosImageProcessor",
        backbone_layer="vit.encoder",
        map_layer="vit.layernorm",
        reads_mask=False,
        softmax=True,
        maps_are_tokens=True,
        side_multiple=16,
    ),
}
