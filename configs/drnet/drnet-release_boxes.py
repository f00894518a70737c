_base_ = "./drnet-paper_boxes.py"
model = dict(relation_head=_base_.drnet.release)
