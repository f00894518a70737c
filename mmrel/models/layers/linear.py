"""A linear layer on `mmrel.ops.linear`."""

from torch import Tensor, nn

from mmrel.ops.linear import linear


class Linear(nn.Linear):
    """`nn.Linear`, faster on large CPU inputs."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def init_as_published(*layers: nn.Linear) -> None:
    """Relation Networks' start: weights from N(0, 0.01²), biases zero."""
    for layer in layers:
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.zeros_(layer.bias)
