# What does the paper's duplicate removal need to see?
rows = {
    "all": "nms-inputs-all.py",
    "no rank": "nms-inputs-no-rank.py",
    "score for rank": "nms-inputs-score.py",
    "no appearance": "nms-inputs-no-appearance.py",
    "no geometry": "nms-inputs-no-geometry.py",
    "unary geometry": "nms-inputs-unary.py",
}
detector = "faster-rcnn_r18_small"
