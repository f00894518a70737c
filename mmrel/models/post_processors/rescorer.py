"""What `LearnedNMS` asks of its network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mmdet.structures import SampleList
from torch import Tensor, nn

from mmrel.structures import Detections


class Rescorer(nn.Module, ABC):
    """`LearnedNMS` gives it these arguments.

    Args:
        in_channels: of the candidates' features; 0 if they are not to be used.
        thresholds: the IoUs at which a box counts as found, one output each.
    """

    def __init__(self, in_channels: int, num_classes: int, thresholds: Sequence[float]) -> None:
        super().__init__()
        self.in_channels, self.num_classes, self.thresholds = in_channels, num_classes, tuple(thresholds)

    @abstractmethod
    def shortlist(self, candidates: Detections, max_per_img: int) -> Tensor:
        """The rows worth looking at, rising, judged without features. The other methods get only those."""

    @abstractmethod
    def rescore(self, candidates: Detections) -> Detections:
        """The same rows with their final scores and boxes."""

    @abstractmethod
    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]: ...

    @abstractmethod
    def suppressions(self, candidates: Detections) -> tuple[Tensor, Tensor, Tensor]:
        """Rows that suppress, the rows that they suppress, and how strongly, from 0 to 1."""
