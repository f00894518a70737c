_base_ = "../../drnet/drnet-paper_boxes.py"
model = dict(relation_head=dict(units=dict(type="InferenceUnits", shared=True)))
