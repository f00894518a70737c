# The first stage of the paper's pipeline: mmdet's Faster R-CNN and its 1x schedule, on --data.
_base_ = ["mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "../_base_/plug_in.py"]

model = dict(type="RelationDetector", base="FasterRCNN")
visualizer = dict(type="SceneGraphVisualizer")
auto_scale_lr = dict(enable=True)
stages = dict(detector=dict())
