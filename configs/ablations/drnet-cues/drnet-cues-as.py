_base_ = "../../small/drnet_r18_small.py"
model = dict(pair_filter=None, relation_head=dict(units=None))
