"""Fits a recipe's length to the time that it may take."""

from dataclasses import dataclass

from mmrel.engine.recipes.pace import Pace

# Over the training images. Fewer leave a model raw. With more it knows them by heart, which misleads learned NMS.
_LEAST_PASSES, _ENOUGH_PASSES = 2, 12
_ENOUGH_IMAGES = 1200  # A model from scratch needs these on the smallest data too.
_MOST_PASSES = 80  # `FixedEpochSampler` repeats no more.
_EPOCHS, _VALIDATIONS = 20, 5  # As in configs/_base_/timed_stage.py.
_NMS_IMAGES, _NMS_PASSES = 4000, 40  # The most that learned NMS draws in its 1,000 steps.
# What an image costs, as a multiple of what it costs learned NMS's training.
_NMS_COMPARISON, _RELATION_TRAINING = 3, 7
_RELATION_IMAGES, _RELATION_PASSES = 2400, 24  # The most that the head of drnet_pixels draws.
_THRESHOLD_IMAGES = 100


@dataclass
class Schedule:
    """
    Attributes:
        epoch_length: how many images the detector draws in an epoch.
        box_seconds, relation_seconds: how long the detector with learned NMS, and DR-Net, are expected to take.
    """

    epoch_length: int
    passes: float
    box_seconds: float
    relation_seconds: float


def fit_schedule(pace: Pace, num_train: int, num_val: int, seconds: float, processes: int = 1) -> Schedule:
    """The longest useful one that takes at most `seconds` for boxes. With too much data for that, the shortest."""
    nms_images = min(_NMS_IMAGES, _NMS_PASSES * num_train)
    predictions = (_VALIDATIONS + 1) * num_val + min(num_train, nms_images)
    fixed_seconds = pace.first_sight * (num_train + num_val) + pace.predicting * predictions
    fixed_seconds += pace.learning_nms * (nms_images + _NMS_COMPARISON * num_val)
    fixed_seconds /= processes
    pass_seconds = pace.training * num_train / processes
    useful_passes = min(max(_ENOUGH_PASSES, _ENOUGH_IMAGES / num_train), _MOST_PASSES)
    passes = min(max((seconds - fixed_seconds) / pass_seconds, _LEAST_PASSES), useful_passes)
    relation_images = min(_RELATION_IMAGES, _RELATION_PASSES * num_train)
    relation_seconds = _RELATION_TRAINING * pace.learning_nms * relation_images
    relation_seconds += (pace.first_sight + pace.predicting) * (min(num_train, _THRESHOLD_IMAGES) + num_val)
    return Schedule(
        epoch_length=max(int(passes * num_train / _EPOCHS), 1),
        passes=passes,
        box_seconds=fixed_seconds + passes * pass_seconds,
        relation_seconds=relation_seconds / processes,
    )
