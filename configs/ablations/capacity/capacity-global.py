_base_ = "../../small/relation-neck.py"
neck = _base_.model.get("neck", dict(type="FPN", out_channels=64))  # The small detector's, unless the base has its own.
# The backbone's last stage, or where a pyramid hides that, the pyramid's coarsest map.
width = neck["in_channels"] if neck["type"] == "SingleScaleNeck" else neck["out_channels"]
model = dict(roi_head=dict(type="GlobalFeatureRoIHead", neck=None, map_channels=width))
