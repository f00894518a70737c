_base_ = "../../small/relation-rcnn_r18_small.py"
model = dict(roi_head=dict(neck=None, bbox_head=dict(type="ConvFCBBoxHead", num_shared_fcs=3)))
