"""Sources of detections: the only code that knows a detector's family."""

from mmrel.models.sources.base import DetectionSource
from mmrel.models.sources.given import GivenBoxes, GivenCandidates, GivenSource
from mmrel.models.sources.pooled import DenseSource, DETRSource, PooledSource
from mmrel.models.sources.registry import build_source
from mmrel.models.sources.roi import RoISource
