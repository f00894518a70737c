_base_ = ["mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", "../_base_/plug_in.py"]

_base_.train_dataloader.dataset.pipeline[3].type = "RecipeRandomFlip"
dense_neck = dict(type="DenseRelationNeck", in_channels=_base_.model.neck.out_channels)
model = dict(type="RelationDetector", base="RetinaNet", fast=True, neck=[_base_.model.neck, dense_neck])
