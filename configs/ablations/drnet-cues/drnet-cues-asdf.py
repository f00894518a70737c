_base_ = "../../small/drnet_r18_small.py"
