_base_ = "../../small/relation-neck.py"
