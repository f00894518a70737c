# The first stage of the paper's pipeline: mmdet's Faster R-CNN and its 1x schedule, on --data.
_base_ = "../_base_/mmdet_faster_rcnn.py"

model = dict(type="RelationDetector", base="FasterRCNN", fast=True)
visualizer = dict(type="SceneGraphVisualizer")
auto_scale_lr = dict(enable=True)
stages = dict(detector=dict())
