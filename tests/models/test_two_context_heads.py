from dataclasses import replace

import pytest
import torch

from mmrel.models.relation_heads import MotifsHead, TransformerHead
from mmrel.models.relation_heads.targets import pair_targets
from tests import formulas
from tests.helpers import pairs_of, random_boxes, sample_of

SETTINGS = dict(num_classes=3, num_predicates=4, feat_channels=5, map_channels=0, spatial=dict(type="BoxLayout"))
SETTINGS |= dict(channels=8, embedding_channels=4, union_channels=6)
HEADS = pytest.mark.parametrize("kind", [MotifsHead, TransformerHead])


def head_of(kind):
    head = formulas.randomised(kind(**SETTINGS), std=0.4).eval()
    head.count(torch.randint(3, (30, 3)))
    return head


def test_motifs_matches_the_papers_equations():
    head, pairs = head_of(MotifsHead), pairs_of(random_boxes(4), dtype=torch.float64)
    found = pairs.detections
    order = sorted(range(4), key=lambda box: found.boxes[box, 0] + found.boxes[box, 2])

    def bidirectional(module, rows):
        return module.project(module.lstm(torch.stack(rows))[0])

    inputs = torch.cat([found.feats, found.probs @ head.detected_classes, head.place(pairs.places)], dim=1)
    c = bidirectional(head.object_context, [inputs[box] for box in order])
    state, previous, labels, class_logits = None, torch.zeros(4, dtype=torch.float64), {}, {}
    for box, c_i in zip(order, c):
        state = head.decoder(torch.cat([c_i, previous]), state)
        class_logits[box] = head.w_o(state[0])
        labels[box] = class_logits[box][:3].argmax()
        previous = head.settled_classes[labels[box]]
    with_classes = [torch.cat([c_i, head.settled_classes[labels[box]]]) for box, c_i in zip(order, c)]
    d = dict(zip(order, bidirectional(head.edge_context, with_classes)))

    logits = head(head.prepare(pairs))
    unions = head.union(head.cues(pairs, head.cues.share(pairs)))
    for row, (i, j) in enumerate(zip(pairs.subjects.tolist(), pairs.objects.tolist())):
        expected = head.w_r(head.w_h(d[i]) * head.w_t(d[j]) * unions[row])
        expected[:4] += (head.shares(labels[i], labels[j]) + 1e-3).log()
        actual = logits.related[row].sigmoid() * logits.predicates[row].softmax(0)
        torch.testing.assert_close(actual, expected.softmax(0)[:4])
        torch.testing.assert_close(logits.subjects[row], class_logits[i])


@HEADS
@pytest.mark.parametrize("labels_known", [False, True])
def test_neither_the_batch_nor_the_order_of_the_boxes_matters(kind, labels_known):
    head, alone = head_of(kind), pairs_of(random_boxes(3), dtype=torch.float64)
    rows = torch.tensor([0, 1, 1, 0, 2, 2, 0, 1])
    batch = pairs_of(random_boxes(8), images=[0] * 5 + [1] * 3, dtype=torch.float64)
    batch.detections = replace(alone.detections[rows], images=batch.detections.images)
    batch.detections.boxes[:5] = random_boxes(5)
    in_batch = alone.row_table()[rows[batch.subjects[20:]], rows[batch.objects[20:]]]
    expected = head.score(alone, labels_known).scores[in_batch]
    torch.testing.assert_close(head.score(batch, labels_known).scores[20:], expected)


@HEADS
@pytest.mark.parametrize("count", [0, 3])
def test_an_image_without_boxes_leaves_the_gradients_finite(kind, count):
    head, boxes = kind(**SETTINGS), random_boxes(count)
    pairs = pairs_of(boxes, images=[0] * count)
    truth = sample_of(boxes, relations=[(0, 1, 2)] if count else [])
    losses = head.loss(pairs, pair_targets(pairs, [truth, sample_of([])], 4))
    sum(losses.values()).backward()
    assert losses.keys() == {"loss_predicate", "loss_related", "loss_subject", "loss_object"}
    assert all(weight.grad.isfinite().all() for weight in head.parameters() if weight.grad is not None)
