import torch

from mmrel.engine.training.muon import MuonAdamW
from mmrel.models import DRNetHead
from mmrel.models.relation_heads.targets import pair_targets
from tests.helpers import pairs_of, random_boxes, sample_of

HORSE, RIDER = 0, 1


def stable(num_riders):
    """One horse, whose rider is the one furthest left. Nothing about a pair alone shows that."""
    boxes = random_boxes(1 + num_riders)
    pairs = pairs_of(boxes, labels=[HORSE] + [RIDER] * num_riders)
    pairs.detections.scores.fill_(1)
    pairs = pairs[pairs.objects == 0]
    truth = sample_of(boxes, pairs.detections.labels, [(1 + int(boxes[1:, 0].argmin()), 0, 0)])
    return pairs, pair_targets(pairs, [truth])


def count_errors(count_rounds):
    """How far the expected number of riders is from one, after some training."""
    sizes = dict(num_classes=3, num_predicates=1, feat_channels=0, map_channels=0, channels=(16,), units=None)
    head = DRNetHead(
        layout=dict(type="BoxLayout", out_channels=16, among_others=False), count_rounds=count_rounds, **sizes
    )
    optimiser = MuonAdamW(head.parameters(), lr=1e-2)
    for step in range(150):
        optimiser.zero_grad()
        sum(head.loss(*stable(1 + step % 5)).values()).backward()
        optimiser.step()
    totals = [head.score(stable(1 + trial % 5)[0], labels_known=True).scores.sum() for trial in range(30)]
    return (torch.stack(totals) - 1).abs().mean()


def test_a_head_learns_that_a_horse_has_one_rider():
    assert count_errors(count_rounds=1) < 0.6 * count_errors(count_rounds=0)
