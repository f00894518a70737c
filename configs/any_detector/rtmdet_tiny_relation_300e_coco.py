_base_ = ["mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py", "../_base_/plug_in.py"]

dense_neck = dict(type="DenseRelationNeck", in_channels=_base_.model.neck.out_channels)
model = dict(type="RelationDetector", base="RTMDet", neck=[_base_.model.neck, dense_neck])
