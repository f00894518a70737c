import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmrel.engine.training.muon import MuonAdamW


@given(shape=st.sampled_from([(16, 80), (96, 20), (16, 8, 3, 3), (130, 600)]), seed=st.integers(0, 99))
def test_the_first_step_is_the_gradient_with_equal_singular_values(shape, seed):
    torch.manual_seed(seed)
    weight = nn.Parameter(torch.zeros(shape))
    weight.grad = torch.randn(shape)
    left, _, right = torch.linalg.svd(weight.grad.flatten(1).double(), full_matrices=False)
    MuonAdamW([weight], lr=1.0, matrix_rate=3).step()
    expected = -3 * 0.2 * max(weight.flatten(1).shape) ** 0.5 * left @ right
    torch.testing.assert_close(weight.detach().flatten(1).double(), expected, atol=5e-3, rtol=0)


def test_thin_weights_move_as_under_adamw_and_a_zero_gradient_moves_nothing():
    ours = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 4))
    theirs, matrix = copy.deepcopy(ours), ours[0].weight.clone()
    for model, optimiser in [(ours, MuonAdamW), (theirs, torch.optim.AdamW)]:
        model[1](torch.ones(32)).square().sum().backward()
        model[0].weight.grad = torch.zeros(32, 32)
        optimiser(model.parameters(), lr=0.1, weight_decay=0).step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert torch.equal(ours[0].weight, matrix)


@pytest.mark.parametrize("width", [32, 140])
def test_a_restored_optimiser_goes_on_as_the_first_does(width):
    def steps(model, optimiser, batches):
        for batch in batches:
            optimiser.zero_grad()
            model(batch).square().mean().backward()
            optimiser.step()

    batches, first = torch.randn(7, 8, width), nn.Linear(width, width)
    optimiser = MuonAdamW(first.parameters())
    steps(first, optimiser, batches[:3])
    second = copy.deepcopy(first)
    restored = MuonAdamW(second.parameters())
    restored.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    steps(first, optimiser, batches[3:])
    steps(second, restored, batches[3:])
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
