# For `mmrel train --data DIR --load-from DETECTOR`, which adds the detector and its pipelines.
_base_ = ["./small_schedule.py", "./timed_stage.py", "./small_learned_nms.py"]

model = dict(post_processor=dict(type="LearnedNMS"))
# The backbone knows enough already. The layers that name the classes may start anew.
rates = {name: dict(lr_mult=10) for name in ("_cls", "cls_branches", "class_embed", "class_labels", "score_head")}
rates["backbone"] = dict(lr_mult=0.1)
optimiser = dict(optimizer=dict(lr=1e-4), paramwise_cfg=dict(custom_keys=rates, bypass_duplicate=True))
stages = dict(
    detector=dict(_base_.timed_stage, optim_wrapper=dict(optimiser, clip_grad=dict(max_norm=1))),
    post_processor=dict(_base_.learned_nms_stage, zooms=[(1.0, 1.0)]),
)
