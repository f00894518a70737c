_base_ = "../../small/drnet_pixels.py"
model = dict(relation_head=dict(pixels=None))
