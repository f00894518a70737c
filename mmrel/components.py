"""Importing this module registers all of mmrel in mmdet's registries. Configs name it in `custom_imports`."""

from mmrel.compat import import_hook
from mmrel.compat.quick_start import quick_imports

import_hook.install()  # A checkout that is only on the path has no .pth file to do this.

with quick_imports():
    import mmrel.compat.checkpoint_io
    import mmrel.datasets
    import mmrel.engine
    import mmrel.evaluation.metric
    import mmrel.models
    import mmrel.visualization.visualizer  # noqa: F401
