import pytest
import torch
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData

from tests import formulas
from tests.helpers import random_boxes, sample_of, tiny_model


@pytest.fixture
def head():
    neck = dict(_delete_=True, type="RelationNeck", num_heads=8)
    return formulas.randomised(tiny_model("relation-rcnn_r18_small", **{"model.roi_head.neck": neck}).roi_head, 0.05)


def maps(batch):
    return [torch.randn(batch, 64, 96 // stride, 96 // stride, dtype=torch.float64) for stride in (8, 16, 32)]


def test_the_head_matches_the_formula_with_ground_truth_as_queries_only(head):
    x, boxes = maps(1), random_boxes(9, dtype=torch.float64)
    feats = head.bbox_roi_extractor(x, bbox2roi([boxes])).flatten(1)
    for layer, (module,) in zip(head.bbox_head.shared_fcs, head.neck.stages):
        feats = (layer(feats) + formulas.relation(module, layer(feats), boxes, num_keys=6)).relu()
    actual = head._bbox_forward(x, bbox2roi([boxes]), [6])["cls_score"]
    formulas.assert_same_with_gradients(actual, head.bbox_head.fc_cls(feats), head.neck.parameters())


def test_images_of_a_batch_stay_apart(head):
    x, boxes = maps(3), [random_boxes(count, dtype=torch.float64) for count in (7, 0, 4)]
    singly = [head._bbox_forward([level[[i]] for level in x], bbox2roi([boxes[i]]))["cls_score"] for i in range(3)]
    torch.testing.assert_close(head._bbox_forward(x, bbox2roi(boxes))["cls_score"], torch.cat(singly))


def test_ground_truth_does_not_reach_the_candidates(head):
    head, x, proposals = head.float(), [level.float() for level in maps(1)], random_boxes(10)
    head.leaves_candidates = True
    samples = [sample_of(random_boxes(count)) for count in (1, 4)]
    for sample in samples:
        head.loss(x, [InstanceData(bboxes=proposals)], [sample])
    assert len(samples[1].candidates.feats) == 10
    torch.testing.assert_close(samples[0].candidates.scores, samples[1].candidates.scores)


def test_the_loss_is_that_of_the_hardest_boxes_among_all(head):
    head, x, proposals = head.float(), [level.float() for level in maps(1)], random_boxes(20)
    head.train_cfg.num_hard = 5
    background = -head._bbox_forward(x, bbox2roi([proposals]))["cls_score"].log_softmax(1)[:, -1]
    losses = head.loss(x, [InstanceData(bboxes=proposals)], [sample_of([])])
    torch.testing.assert_close(losses["loss_cls"], background.topk(5).values.mean())
