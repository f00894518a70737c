_base_ = "../../small/relation-rcnn_r18_small.py"
