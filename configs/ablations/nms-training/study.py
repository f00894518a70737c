# The paper's duplicate removal on a frozen detector, or trained with it?
rows = {
    "frozen detector": "nms-training-frozen.py",
    "joint": "nms-training-joint.py",
}
