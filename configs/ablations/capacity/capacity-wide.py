_base_ = "../../small/relation-rcnn_r18_small.py"
# As many parameters as with relation modules. 1432 is the paper's width for its head of 1024.
width = {512: 856, 1024: 1432}[_base_.model.roi_head.bbox_head.fc_out_channels]
model = dict(roi_head=dict(neck=None, bbox_head=dict(fc_out_channels=width)))
