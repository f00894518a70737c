# A study of RoI heads: each row's is trained from scratch on one frozen detector, and followed by plain NMS.
detector = "faster-rcnn_r18_small"
options = {"fresh_head": True, "compare_heads": False, "model.post_processor": None}
