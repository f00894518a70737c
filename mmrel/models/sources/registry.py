"""Finds the registered source that reads a detector."""

from mmdet.models import BaseDetector
from mmdet.registry import TASK_UTILS

from mmrel.errors import MMRelError
from mmrel.models.sources.base import DetectionSource


def build_source(detector: BaseDetector) -> DetectionSource:
    """The source for the detector's own class, or else for its nearest base class. Of two, the later registered."""
    sources = {
        entry.reads: entry
        for entry in TASK_UTILS.module_dict.values()
        if isinstance(entry, type) and issubclass(entry, DetectionSource)
    }
    for family in type(detector).__mro__:
        if family in sources:
            try:
                return sources[family](detector)
            except AttributeError as error:
                raise MMRelError(f"{sources[family].__name__} cannot read this {family.__name__}: {error}.") from error
    known = ", ".join(family.__name__ for family in sources)
    raise MMRelError(
        f"No source of detections reads a {type(detector).__name__}, only subclasses of {known}. "
        "docs/architecture.md says how to add one."
    )
