# NMS and Soft-NMS over their parameters, all on one set of detections, against learned NMS.
rows = {
    **{f"NMS {t}": dict(nms=dict(type="nms", iou_threshold=t)) for t in (0.3, 0.4, 0.5, 0.6, 0.7)},
    **{f"Soft-NMS {s}": dict(nms=dict(type="soft_nms", method="gaussian", sigma=s)) for s in (0.2, 0.4, 0.6, 0.8, 1.0)},
    "learned, the paper's": "learned-nms-paper",
    "learned": dict(config="learned-nms", options={"keep_if_worse": True}),
}
detector = "faster-rcnn_r18_small"
