_base_ = "../../drnet/drnet_vgg16_vrd.py"
model = dict(pair_filter=None, relation_head=dict(appearance=_base_.drnet.r101, spatial=None, units=None))
