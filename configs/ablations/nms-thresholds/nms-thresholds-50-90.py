_base_ = "../../relation_networks/learned-nms-paper.py"
model = dict(post_processor=dict(thresholds=(0.5, 0.6, 0.7, 0.8, 0.9)))
