# What Hugging Face's DETRs are loaded into. Their config.json sets the sizes.
_base_ = "mmdet::detr/detr_r50_8xb2-150e_coco.py"

model = dict(backbone=dict(init_cfg=None), neck=dict(bias=True))
test_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            # As in its training. OpenCV's bilinear skips most pixels of a large photo.
            dict(type="Resize", scale=(1333, 800), keep_ratio=True, backend="pillow"),
            dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
        ]
    )
)
