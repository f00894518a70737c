# A narrow Transformer head on boxes and classes alone.
_base_ = "./motifs_boxes.py"
model = dict(relation_head=dict(type="TransformerHead", object_layers=2, edge_layers=1, num_heads=4))
