# The paper's head without its appearance module, on drnet_boxes' schedule.
_base_ = ["../small/drnet_boxes.py", "../_base_/drnet_parts.py"]
model = dict(pair_filter=None, relation_head=dict(_base_.drnet.head, _delete_=True, train_pairs=64, chunk_size=256))
