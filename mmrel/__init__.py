"""Relation attention, learned NMS and DR-Net for MMDetection 3.

This module runs at every interpreter start (see `mmrel.compat.import_hook`), so it imports nothing.
`import mmrel.components` registers the parts with mmdet.
"""

__version__ = "0.1.0"
