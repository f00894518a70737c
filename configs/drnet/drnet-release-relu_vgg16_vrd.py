# The authors' release, with ReLU and shared weights. It has no pair filter.
_base_ = "./drnet_vgg16_vrd.py"
model = dict(pair_filter=None, relation_head=_base_.drnet.release)
test_evaluator = dict(task="predicate")
