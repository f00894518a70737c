import pytest
import torch
from mmdet.models import Shared2FCBBoxHead
from mmdet.registry import MODELS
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
    first, second = (
        head.loss_and_candidates(x, [InstanceData(bboxes=proposals)], [sample_of(random_boxes(count))])[1]
        for count in (1, 4)
    )
    assert len(second.feats) == 10
    torch.testing.assert_close(first.scores, second.scores)


def test_the_loss_is_that_of_the_hardest_boxes_among_all(head):
    head, x, proposals = head.float(), [level.float() for level in maps(1)], random_boxes(20)
    head.train_cfg.num_hard = 5
    background = -head._bbox_forward(x, bbox2roi([proposals]))["cls_score"].log_softmax(1)[:, -1]
    losses = head.loss(x, [InstanceData(bboxes=proposals)], [sample_of([])])
    torch.testing.assert_close(losses["loss_cls"], background.topk(5).values.mean())


@MODELS.register_module(force=True)
class ShiftingBoxHead(Shared2FCBBoxHead):
    def forward(self, x):
        self.pooled_shape = x.shape
        scores, deltas = super().forward(x)
        return scores + 5, deltas


def test_a_users_own_box_head_runs_with_the_neck_inside(head):
    options = {"model.roi_head.neck": dict(_delete_=True, type="RelationNeck", num_heads=8)}
    own = tiny_model("relation-rcnn_r18_small", **options, **{"model.roi_head.bbox_head.type": "ShiftingBoxHead"})
    own.roi_head.double().load_state_dict(head.state_dict())
    x, rois = maps(1), bbox2roi([random_boxes(6, dtype=torch.float64)])
    shifted, plain = (one._bbox_forward(x, rois)["cls_score"] for one in (own.roi_head, head))
    torch.testing.assert_close(shifted, plain + 5)
    assert own.roi_head.bbox_head.pooled_shape == (6, 64, 7, 7)


def test_given_boxes_attend_to_the_proposals_and_not_to_each_other():
    model = tiny_model("relation-rcnn_r18_small").eval()
    formulas.randomised(model.roi_head.neck, 0.3).float()
    samples, boxes = [sample_of([]), sample_of([])], random_boxes(4, size=90)
    with torch.no_grad():
        x = model.extract_maps(torch.randn(2, 3, 96, 96), samples)
        together = model.describe(x, samples, [InstanceData(bboxes=boxes[:3]), InstanceData(bboxes=boxes[3:])])
        alone = model.describe(x, samples, [InstanceData(bboxes=boxes[:1]), InstanceData(bboxes=boxes[:0])])
        proposals = model.rpn_head.predict(x, samples)[0].bboxes
        rois = bbox2roi([torch.cat([proposals, boxes[:1]])])
        in_training = model.roi_head._bbox_forward([level[:1] for level in x], rois, [len(proposals)])["head_feats"]
    torch.testing.assert_close(together.feats[:1], alone.feats, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(alone.feats, in_training[-1:], rtol=1e-4, atol=1e-4)
