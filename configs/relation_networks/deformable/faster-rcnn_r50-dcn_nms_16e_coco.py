# The paper's Deformable Faster R-CNN.
_base_ = "../single_scale/faster-rcnn_r50-dc5_nms_16e_coco.py"

model = dict(
    backbone=dict(dcn=dict(type="DCN", deform_groups=4), stage_with_dcn=(False, False, False, True)),
    roi_head=dict(bbox_roi_extractor=dict(deformable=True)),
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"roi_layers.0.offset": dict(lr_mult=0.01)}))
