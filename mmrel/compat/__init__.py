"""Adapts mmcv, mmengine and mmdet to current torch and to machines without compiled ops or GPUs."""
