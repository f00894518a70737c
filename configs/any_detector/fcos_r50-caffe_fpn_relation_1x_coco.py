_base_ = ["mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", "../_base_/plug_in.py"]

_base_.train_dataloader.dataset.pipeline[3].type = "RecipeRandomFlip"
dense_neck = dict(type="DenseRelationNeck", in_channels=_base_.model.neck.out_channels)
model = dict(type="RelationDetector", base="FCOS", fast=True, neck=[_base_.model.neck, dense_neck])
