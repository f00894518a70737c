_base_ = "../../relation_networks/learned-nms-paper.py"
