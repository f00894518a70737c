# The Transformer head on boxes and classes alone, with the schedule of drnet_boxes.
_base_ = ["../small/drnet_boxes.py", "../_base_/narrow_baselines.py"]

model = dict(relation_head=dict(_base_.baselines.transformer, _delete_=True, train_pairs=32))
stages = dict(relation_head=dict(optim_wrapper=dict(optimizer=dict(lr=1e-3))))
