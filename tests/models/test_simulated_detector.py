import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmrel.models.sources.simulated import SimulatedDetector
from tests.helpers import random_boxes, sample_of


def test_its_doubts_are_as_frequent_as_asked_and_honest():
    labels = torch.randint(3, (400,))
    samples = [sample_of(random_boxes(400), labels) for _ in range(10)]
    found = SimulatedDetector(share=1, missed=0, confused=0.2).detect(samples, num_classes=3).without_background()
    confidences, guesses = found.probs.max(1)
    is_right = (guesses == labels.repeat(10)).float()
    assert is_right.mean() == pytest.approx(0.8, abs=0.02)
    for is_in_band in (confidences < 0.75, confidences >= 0.75):
        assert is_right[is_in_band].mean() == pytest.approx(confidences[is_in_band].mean().item(), abs=0.03)


@given(count=st.integers(0, 6), num_classes=st.integers(1, 3), share=st.sampled_from([0, 1]))
def test_no_box_is_lost_unless_it_is_missed(count, num_classes, share):
    boxes, labels = random_boxes(count), torch.randint(num_classes, (count,))
    found = SimulatedDetector(jitter=0, share=share, missed=0).detect([sample_of(boxes, labels)], num_classes)
    assert found.regions.unique().tolist() == list(range(count))
    assert torch.equal(found.boxes, boxes[found.regions])
    torch.testing.assert_close(found.probs.sum(1), torch.ones(count))
    assert share or torch.equal(found.labels, labels)
