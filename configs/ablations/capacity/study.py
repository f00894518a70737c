# Is the gain only that of more parameters?
_base_ = "../../_base_/head_study.py"

rows = {
    "plain": "capacity-plain.py",
    "wide": "capacity-wide.py",
    "three layers": "capacity-three-layers.py",
    "residual": "capacity-residual.py",
    "global feature": "capacity-global.py",
    "relation, the paper's": "capacity-paper.py",
    "relation": "capacity-relation.py",
}
