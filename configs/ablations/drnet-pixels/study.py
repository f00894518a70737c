# The parts of drnet_pixels, and the two baseline heads under its schedule. The "boxes" rows read no image.
rows = {
    "pixels": "drnet_pixels",
    "pixels, no counts": dict(config="drnet_pixels", options={"model.relation_head.count_rounds": 0}),
    "pixels, no units": dict(config="drnet_pixels", options={"model.relation_head.units": None}),
    "boxes": "drnet-pixels-boxes.py",
    "boxes, no counts": dict(config="drnet-pixels-boxes.py", options={"model.relation_head.count_rounds": 0}),
    "boxes, no units": dict(config="drnet-pixels-boxes.py", options={"model.relation_head.units": None}),
    "boxes, Motifs": "drnet-pixels-motifs.py",
    "boxes, Transformer": "drnet-pixels-transformer.py",
}
metrics = ["F1", "AP", "R@50", "mR@50", "frequency/R@50"]
