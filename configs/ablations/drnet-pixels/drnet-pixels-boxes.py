_base_ = "../../small/drnet_pixels.py"
model = dict(relation_head=dict(pixels=None, box_classifier=None))
