# The paper's components. A1 is VGG16, A2 ResNet-101, S the masks, C one CRF, D the units and F the pair filter.
rows = {name: f"drnet-{name.lower()}.py" for name in ("A1", "A2", "S", "A1S", "A1SC", "A1SD", "A2SD", "A2SDF")}
detector = "drnet-detector_r50_fpn"
metrics = ["R@50", "R@100", "mR@50", "frequency/R@50"]
options = {"test_evaluator.task": "relationship"}
