_base_ = "./drnet-release-relu_vgg16_vrd.py"
model = dict(relation_head=dict(units=dict(act="softmax", shared=False)))
