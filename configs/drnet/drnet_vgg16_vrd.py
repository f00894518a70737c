# The paper's pipeline, A1SDF: mmrel train drnet_vgg16_vrd --data VRD
_base_ = ["./drnet-detector_r50_fpn.py", "../_base_/drnet_parts.py"]

model = dict(pair_filter=_base_.drnet.pair_filter, relation_head=dict(_base_.drnet.head, appearance=_base_.drnet.vgg16))
later_stage = dict(
    optim_wrapper=dict(optimizer=dict(lr=1e-3), clip_grad=dict(max_norm=10)),
    auto_scale_lr=dict(enable=False, base_batch_size=2),
)
stages = dict(pair_filter=later_stage, relation_head=later_stage)
test_evaluator = dict(_delete_=True, type="SceneMetric", task="relationship")
