import pytest
import torch
from mmdet.models import BaseDetector
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.structures import InstanceData
from torch import nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models import PooledSource
from mmrel.models.sources.pooled import measure_maps
from tests.helpers import sample_of

BOXES = torch.tensor([[140.0, 28, 168, 56], [14, 154, 42, 182]])


@MODELS.register_module(force=True)
class PatchDetector(BaseDetector):
    """Of no family that mmdet has. Its one map is the mean of each patch of 14 pixels."""

    def __init__(self):
        super().__init__()
        self.backbone, self.test_cfg = nn.AvgPool2d(14), None

    def extract_feat(self, batch_inputs):
        return (self.backbone(batch_inputs),)

    loss = predict = _forward = None


class PatchSource(PooledSource):
    reads = PatchDetector

    def __init__(self, detector):
        super().__init__(detector, num_classes=2, strides=[14], channels=[3])

    def propose(self, maps, samples):
        return [InstanceData(bboxes=BOXES, scores=torch.tensor([0.9, 0.8]), labels=torch.arange(2)) for _ in samples]


def build():
    head = dict(type="DRNetHead", num_predicates=1, appearance=dict(type="UnionPool"))
    return MODELS.build(dict(type="RelationDetector", base="PatchDetector", relation_head=head)).eval()


def test_a_registered_source_brings_a_new_family_with_its_own_stride(monkeypatch):
    with pytest.raises(MMRelError, match="No source of detections reads a PatchDetector"):
        build()
    monkeypatch.setitem(TASK_UTILS.module_dict, "PatchSource", PatchSource)
    model, samples = build(), [sample_of([], size=224)]
    pixels = F.pad(torch.ones(1, 3, 56, 56), (126, 42, 14, 154))  # Bright in and just around the first box.

    found = model.detect(model.extract_maps(pixels, samples), samples)
    torch.testing.assert_close(found.feats, torch.tensor([[1.0], [0.0]]).expand(2, 12))
    relations = model.predict(pixels, samples)[0].pred_relations
    assert sorted(zip(relations.subjects.tolist(), relations.objects.tolist())) == [(0, 1), (1, 0)]


def test_a_measured_stride_is_not_rounded_to_a_power_of_two():
    assert measure_maps(PatchDetector()) == ([14], [3])
