import torch

from mmrel.models import DRNetHead
from mmrel.models.relation_heads import BoxClassifier
from mmrel.structures import Detections
from tests.helpers import pairs_of, random_boxes, with_pictures

BOXES = [[10, 10, 40, 40], [60, 50, 90, 80]]


def two_marked_boxes(labels):
    """Class 0 has a bar on its left and class 1 on its right, so they are each other's mirror image."""
    image = torch.full((3, 100, 100), 255.0)
    for (x1, y1, _, y2), label in zip(BOXES, labels):
        image[:, y1:y2, x1 + 20 * label : x1 + 20 * label + 10] = 0
    return with_pictures(pairs_of(BOXES, labels), [image])


def test_it_overturns_a_doubtful_class_but_never_a_given_one():
    sizes = dict(num_classes=3, num_predicates=1, feat_channels=0, map_channels=0)
    head = DRNetHead(layout=dict(type="BoxLayout"), box_classifier=dict(type="BoxClassifier"), relabel=True, **sizes)
    optimiser = torch.optim.Adam(head.box_classifier.parameters(), 1e-3)
    for labels in [[0, 1], [1, 0]] * 5:
        optimiser.zero_grad()
        head.box_classifier.loss(two_marked_boxes(labels), torch.tensor(labels)).backward()
        optimiser.step()

    pairs = two_marked_boxes([0, 1])
    probs = torch.tensor([[0.3, 0.5, 0, 0.2], [0.3, 0.5, 0, 0.2]])
    found = pairs.detections
    pairs.detections = Detections.from_regions(found.boxes[:, None], probs, found.images, found.feats, min_score=0.4)
    assert head.score(pairs, labels_known=True).pairs.detections.labels.tolist() == [1, 1]
    revised = head.score(pairs, labels_known=False).pairs.detections
    assert revised.labels.tolist() == [0, 1]
    assert (revised.scores > 0.5).all() and (revised.scores <= 0.8).all()  # The chance of no object stays.


def test_crops_that_tell_nothing_leave_the_scores_alone_however_common_a_class_is():
    classifier = BoxClassifier(num_classes=3)
    optimiser = torch.optim.Adam(classifier.parameters(), 1e-3)
    labels = [0] * 6 + [1, 2]
    pairs = with_pictures(pairs_of(random_boxes(1).repeat(8, 1), labels), [torch.zeros(3, 20, 20)])
    for _ in range(25):
        optimiser.zero_grad()
        classifier.loss(pairs, torch.tensor(labels)).backward()
        optimiser.step()
    torch.testing.assert_close(classifier.revise(pairs).scores, pairs.detections.scores, atol=0.02, rtol=0)
