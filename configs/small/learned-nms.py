# Learned NMS on a frozen detector: mmrel train learned-nms --detector CHECKPOINT --data DIR
_base_ = "../_base_/small_schedule.py"

model = dict(
    post_processor=dict(
        type="LearnedNMS", key_channels=256, num_heads=8, num_candidates=300, candidate_thr=0.01, initial_bias=0.0
    )
)
stages = dict(post_processor=dict())
train_cfg = dict(max_epochs=6, val_interval=6)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
