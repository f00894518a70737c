_base_ = "../../small/relation-rcnn_r18_small.py"
neck = _base_.model.neck
# The backbone's last stage, or where a pyramid hides that, the pyramid's coarsest map.
width = neck.in_channels if neck.type == "SingleScaleNeck" else neck.out_channels
model = dict(roi_head=dict(type="GlobalFeatureRoIHead", neck=None, map_channels=width))
