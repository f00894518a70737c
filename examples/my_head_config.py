# On boxes alone. Inherit from mmrel::drnet_r18_small to get a detector and its features.
_base_ = "mmrel::drnet_boxes"

model = dict(relation_head=dict(_delete_=True, type="MyHead"))
