_base_ = "../../any_detector/fcos_r18_small.py"
dense_neck = dict(type="DenseRelationNeck", in_channels=_base_.model.neck.out_channels)
model = dict(neck=[_base_.model.neck, dense_neck])
