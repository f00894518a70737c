_base_ = "../../small/relation-rcnn_r18_small.py"
model = dict(roi_head=dict(neck=dict(depths=(0, 1))))
