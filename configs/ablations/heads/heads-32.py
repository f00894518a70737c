_base_ = "../../small/relation-neck.py"
model = dict(roi_head=dict(neck=dict(num_heads=32)))
