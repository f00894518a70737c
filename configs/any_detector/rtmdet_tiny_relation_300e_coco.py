_base_ = ["mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py", "../_base_/plug_in.py"]

_base_.train_dataloader.dataset.pipeline[6].type = "RecipeRandomFlip"
_base_.custom_hooks[1].switch_pipeline[5].type = "RecipeRandomFlip"
auto_scale_lr = dict(base_batch_size=256)  # Its rate is for 8 × 32 images, but mmdet's config says 16.
dense_neck = dict(type="DenseRelationNeck", in_channels=_base_.model.neck.out_channels)
model = dict(type="RelationDetector", base="RTMDet", fast=True, neck=[_base_.model.neck, dense_neck])
