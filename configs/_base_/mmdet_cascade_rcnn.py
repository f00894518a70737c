# mmdet's Cascade R-CNN and its 1x schedule, with flips only on the papers' data.
_base_ = ["mmdet::cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py", "./plug_in.py"]

_base_.train_dataloader.dataset.pipeline[3].type = "RecipeRandomFlip"
