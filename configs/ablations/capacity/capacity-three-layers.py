_base_ = "../../small/relation-neck.py"
model = dict(roi_head=dict(neck=None, bbox_head=dict(type="ConvFCBBoxHead", num_shared_fcs=3)))
