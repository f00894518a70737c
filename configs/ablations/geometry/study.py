# How should boxes enter the relation module?
rows = {
    "none": "geometry-none.py",
    "unary": "geometry-unary.py",
    "pairwise": "geometry-pairwise.py",
    "overlap": "geometry-overlap.py",
    "overlap and offsets": "geometry-offsets.py",
}
options = {"model.post_processor": None}  # Plain NMS, so that only the head differs.
