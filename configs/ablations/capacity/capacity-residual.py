_base_ = "../../small/relation-neck.py"
model = dict(roi_head=dict(neck=dict(_delete_=True, type="ResidualNeck")))
