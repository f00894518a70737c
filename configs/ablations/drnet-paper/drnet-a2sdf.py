_base_ = "../../drnet/drnet_vgg16_vrd.py"
model = dict(relation_head=dict(appearance=_base_.drnet.r101))
