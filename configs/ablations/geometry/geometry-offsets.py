_base_ = "../../small/relation-neck.py"
model = dict(roi_head=dict(neck=dict(geometry="OverlapGeometry", offsets=True)))
