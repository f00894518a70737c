_base_ = "../../small/relation-neck.py"
model = dict(roi_head=dict(neck=dict(geometry="SinusoidalGeometry", offsets=False, normalise=False, zero_start=False)))
