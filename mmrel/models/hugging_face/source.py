"""Detections from a `HuggingFaceDetector`."""

from collections.abc import Sequence

from mmdet.registry import TASK_UTILS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.models.hugging_face.detector import HuggingFaceDetector, MapsWithBoxes, image_shapes
from mmrel.models.sources.pooled import PooledSource, measure_maps

_BLANK_SIZE = (224, 448)  # Strides of 14 and up to 64 divide the width, and there are cells enough for 900 queries.


@TASK_UTILS.register_module()
class HuggingFaceSource(PooledSource):
    """transformers' backbones do not state their strides, so those are measured on a blank image."""

    reads = HuggingFaceDetector

    def __init__(self, detector: HuggingFaceDetector) -> None:
        strides, channels = measure_maps(detector, size=detector.input_size or _BLANK_SIZE)
        super().__init__(detector, num_classes=len(detector.class_ids), strides=strides, channels=channels)
        self.any_size = detector.family.reads_mask and detector.input_size is None

    def extract_maps(self, inputs: Tensor, samples: SampleList) -> MapsWithBoxes:
        return self.detector.detect(inputs, image_shapes(samples))

    def propose(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        assert isinstance(maps, MapsWithBoxes)
        return maps.instances
