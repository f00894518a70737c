_base_ = "../../small/relation-neck.py"
# As many parameters as with relation modules. 1432 is the paper's width for its head of 1024.
own_width = _base_.model.roi_head.get("bbox_head", {}).get("fc_out_channels", 512)
model = dict(roi_head=dict(neck=None, bbox_head=dict(fc_out_channels={512: 856, 1024: 1432}[own_width])))
