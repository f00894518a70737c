_base_ = "../../relation_networks/learned-nms-paper.py"
model = dict(post_processor=dict(rescorer=dict(rank="score")))
