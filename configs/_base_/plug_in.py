# What one of mmdet's own configs needs to use mmrel's parts.
custom_imports = dict(imports=["mmrel.components"])
runner_type = "Experiment"
