_base_ = ["../../small/drnet_pixels.py", "../../_base_/narrow_baselines.py"]
model = dict(relation_head=dict(_base_.baselines.transformer, _delete_=True, train_pairs=1024))
