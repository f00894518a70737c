"""Importing this module registers all of mmrel in mmdet's registries. Configs name it in `custom_imports`."""

from mmrel.compat import import_hook

import_hook.install()  # A checkout that is only on the path has no .pth file to do this.

import mmrel.compat.checkpoint_io  # noqa: E402
import mmrel.datasets  # noqa: E402
import mmrel.engine  # noqa: E402
import mmrel.evaluation.metric  # noqa: E402
import mmrel.models  # noqa: E402
import mmrel.visualization.visualizer  # noqa: E402, F401
