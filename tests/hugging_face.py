"""Small transformers models with random weights, saved as a user's would be."""

import safetensors.torch
import torch
import transformers

CLASSES = ("triangle", "square", "circle")
RESNET = dict(model_type="resnet", embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1, 1, 1, 1])
HGNET = dict(
    model_type="hgnet_v2",
    stem_channels=[3, 8, 8],
    stage_in_channels=[8, 8, 16, 24],
    stage_mid_channels=[8, 8, 8, 8],
    stage_out_channels=[8, 16, 24, 32],
    hidden_sizes=[8, 16, 24, 32],
    stage_num_blocks=[1, 1, 1, 1],
    stage_numb_of_layers=[1, 1, 1, 1],
    out_indices=[2, 3, 4],
)
VIT = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2)
_DECODER = dict(d_model=32, num_queries=12, decoder_layers=2, decoder_ffn_dim=16)
_TRANSFORMER = dict(
    _DECODER, encoder_layers=1, encoder_ffn_dim=16, encoder_attention_heads=2, decoder_attention_heads=2
)
_DETR = dict(_TRANSFORMER, backbone_config=dict(RESNET, out_indices=[4]))
_RT_DETR = dict(
    _TRANSFORMER,
    backbone_config=dict(RESNET, model_type="rt_detr_resnet", out_indices=[2, 3, 4]),
    encoder_in_channels=[16, 24, 32],
    encoder_hidden_dim=32,
    decoder_in_channels=[32, 32, 32],
    num_denoising=4,
)
_D_FINE = dict(_RT_DETR, backbone_config=HGNET, depth_mult=0.34)
_LW_DETR = dict(
    _DECODER, group_detr=2, c2f_num_blocks=1, decoder_self_attention_heads=2, decoder_cross_attention_heads=2
)
_BY_EDGES = dict(size=dict(shortest_edge=72, longest_edge=160))
_FIXED = dict(size=dict(height=96, width=128))

# For each `model_type`: its config, its processor's name and that one's settings, and the strides of its maps.
DETECTORS = {
    "conditional_detr": (_DETR, "ConditionalDetr", _BY_EDGES, [32]),
    "d_fine": (_D_FINE, "RTDetr", _FIXED, [8, 16, 32]),
    "dab-detr": (dict(_DETR, hidden_size=32), "ConditionalDetr", _BY_EDGES, [32]),
    "deformable_detr": (
        dict(_TRANSFORMER, backbone_config=dict(RESNET, out_indices=[2, 3, 4]), with_box_refine=True),
        "DeformableDetr",
        _BY_EDGES,
        [8, 16, 32, 64],
    ),
    "deimv2": (_D_FINE, "RTDetr", _FIXED, [8, 16, 32]),
    "detr": (_DETR, "Detr", _BY_EDGES, [32]),
    "lw_detr": (
        dict(
            _LW_DETR,
            backbone_config=dict(VIT, model_type="lw_detr_vit", image_size=128, num_windows=4, out_indices=[1, 2]),
            projector_scale_factors=[2.0, 0.5],
        ),
        "DeformableDetr",
        dict(size=dict(height=128, width=128)),
        [8, 32],
    ),
    "rf_detr": (
        dict(_LW_DETR, backbone_config=dict(VIT, model_type="rf_detr_dinov2", num_windows=2, out_indices=[1, 2])),
        "RfDetr",
        dict(size=dict(height=112, width=112)),
        [14],
    ),
    "rt_detr": (_RT_DETR, "RTDetr", _FIXED, [8, 16, 32]),
    "rt_detr_v2": (dict(_RT_DETR, anchor_image_size=[96, 128]), "RTDetr", _FIXED, [8, 16, 32]),
    "table-transformer": (_DETR, "Detr", _BY_EDGES, [32]),
    "yolos": (dict(VIT, intermediate_size=16, num_detection_tokens=12, image_size=[64, 96]), "Yolos", _BY_EDGES, [16]),
}


def save_detector(model_type, folder, classes=CLASSES, **processor_options):
    """Returns the image processor."""
    settings, processor_name, processor_settings, _ = DETECTORS[model_type]
    config = transformers.AutoConfig.for_model(model_type, **settings, id2label=dict(enumerate(classes)))
    config.tie_word_embeddings = False  # As in trained weights, each decoder layer has its own head.
    model = transformers.AutoModelForObjectDetection.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():  # Many start as constants, which would hide mistakes and tie scores.
            parameter += 0.1 * torch.randn_like(parameter)
    model.config.tie_word_embeddings = True
    model.config.save_pretrained(folder)
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    processor = getattr(transformers, f"{processor_name}ImageProcessor")(**processor_settings | processor_options)
    processor.save_pretrained(folder)
    return processor


def save_dinov2(folder):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**VIT, image_size=56))
    model.save_pretrained(folder)
    return model.eval()
