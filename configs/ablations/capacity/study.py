# Is the gain only that of more parameters?
rows = {
    "plain": "capacity-plain.py",
    "wide": "capacity-wide.py",
    "three layers": "capacity-three-layers.py",
    "residual": "capacity-residual.py",
    "global feature": "capacity-global.py",
    "relation, the paper's": "capacity-paper.py",
    "relation": "capacity-relation.py",
}
options = {"model.post_processor": None}  # Plain NMS, so that only the head differs.
