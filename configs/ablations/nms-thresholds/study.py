# At which IoUs should the paper's duplicate removal count a box as found?
rows = {
    "0.5": "nms-thresholds-50.py",
    "0.75": "nms-thresholds-75.py",
    "0.5 to 0.9": "nms-thresholds-50-90.py",
}
detector = "faster-rcnn_r18_small"
