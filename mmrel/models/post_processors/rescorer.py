"""What `LearnedNMS` asks of its network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from mmdet.structures import SampleList
from torch import Tensor, nn

from mmrel.structures import Detections


class Suppressions(NamedTuple):
    """Which candidates hold which others down. All three are [S].

    Attributes:
        winners, losers: rows of the candidates.
        strengths: from 0 to 1.
    """

    winners: Tensor
    losers: Tensor
    strengths: Tensor


class Rescorer(nn.Module, ABC):
    """`LearnedNMS` gives it these arguments.

    Args:
        in_channels: of the candidates' features; 0 if they are not to be used.
        thresholds: the IoUs at which a box counts as found, one output each.

    Attributes:
        takes_16_bits: whether it may run under autocast. Its scores and boxes then still come out in float32.
    """

    takes_16_bits = False

    def __init__(self, in_channels: int, num_classes: int, thresholds: Sequence[float]) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.num_classes = num_classes
        self.thresholds = tuple(thresholds)

    @abstractmethod
    def shortlist(self, candidates: Detections, max_per_img: int) -> Tensor:
        """The rows worth looking at, rising, judged without features. The other methods get only those."""

    @abstractmethod
    def rescore(self, candidates: Detections) -> Detections:
        """The same rows with their final scores and boxes."""

    @abstractmethod
    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]:
        """Against each sample's `gt_instances`."""

    @abstractmethod
    def suppressions(self, candidates: Detections) -> Suppressions:
        """Why the scores fall, for `mmrel explain`."""
