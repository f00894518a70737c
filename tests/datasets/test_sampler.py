from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from mmrel.datasets.sampler import FixedEpochSampler


def drawn(sampler, epoch):
    sampler.set_epoch(epoch)
    return list(sampler)


@given(num_images=st.integers(1, 40), length=st.integers(1, 60), epochs=st.integers(1, 8), seed=st.integers(0, 9))
def test_all_images_get_equal_turns_however_short_the_epochs_are(num_images, length, epochs, seed):
    sampler = FixedEpochSampler(length, dataset=range(num_images), seed=seed)
    by_epoch = [drawn(sampler, epoch) for epoch in range(epochs)]
    assert {len(images) for images in by_epoch} == {len(sampler)} == {min(length, 4 * num_images)}
    turns = Counter(image for images in by_epoch for image in images)
    assert max(turns.values()) - min(turns[image] for image in range(num_images)) <= 1


def test_processes_share_an_epoch_out_and_a_resumed_run_draws_the_same(monkeypatch):
    whole = drawn(FixedEpochSampler(6, dataset=range(10), seed=0), epoch=3)
    for rank in range(2):
        monkeypatch.setattr("mmengine.dataset.sampler.get_dist_info", lambda rank=rank: (rank, 2))
        assert drawn(FixedEpochSampler(6, dataset=range(10), seed=0), epoch=3) == whole[rank::2]
