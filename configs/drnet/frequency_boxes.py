# The baseline that counts training triplets.
_base_ = "../small/drnet_boxes.py"
model = dict(pair_filter=None, relation_head=dict(_delete_=True, type="FrequencyHead", chunk_size=4096))
stages = dict(relation_head=dict(train_cfg=dict(max_epochs=1), optim_wrapper=dict(optimizer=dict(lr=0.05))))
