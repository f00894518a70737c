# The Transformer head on VG150.
_base_ = "./motifs_r50_fpn_vg.py"
model = dict(relation_head=dict(type="TransformerHead"))
