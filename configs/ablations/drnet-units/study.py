# How many inference units, and should they share their weights? On boxes alone; --base gives them another model.
rows = {
    f"{count} {kind}": dict(config=f"drnet-units-{kind}.py", options={"model.relation_head.units.num_units": count})
    for kind in ("shared", "separate")
    for count in (1, 2, 3, 5, 8)
}
metrics = ["R@50", "R@100", "mR@50", "frequency/R@50"]
options = {"test_evaluator.task": "predicate"}
