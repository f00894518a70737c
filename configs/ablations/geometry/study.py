# How should boxes enter the relation module?
_base_ = "../../_base_/head_study.py"

rows = {
    "none": "geometry-none.py",
    "unary": "geometry-unary.py",
    "pairwise": "geometry-pairwise.py",
    "overlap": "geometry-overlap.py",
    "overlap and offsets": "geometry-offsets.py",
}
