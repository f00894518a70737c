_base_ = "../../any_detector/fcos_r18_small.py"
