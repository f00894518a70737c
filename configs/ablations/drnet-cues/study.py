# The default head's parts. S is all that comes from boxes and classes, A the pixels, D the units, F the pair filter.
rows = {name: f"drnet-cues-{name.lower()}.py" for name in ("S", "A", "AS", "ASD", "ASDF")}
detector = "drnet-detector_r18_small"
metrics = ["F1", "AP", "R@50", "mR@50", "frequency/R@50"]
