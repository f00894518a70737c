"""Learns how many relations a box takes part in."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.precision import widened
from mmrel.structures import Pairs

_MESSAGE_CHANNELS = 32
_NUM_GROUPS = 5  # Of other pairs: see `_Round.forward`.
_NUM_STANDINGS = 3
_LOGIT_LIMIT = 15.0  # Keeps the odds, and their sums, finite and above zero.


class LearnedCounts(nn.Module):
    """Lets pairs that share an end settle among themselves which of them are related.

    In each round every pair guesses whether it is related, and is then told how many of the others at its two ends
    believe so, and what they are like. No count is imposed: the data teaches that a horse has one rider and a gateway
    several exits.
    """

    def __init__(self, channels: int, num_rounds: int, dropout: float) -> None:
        super().__init__()
        self.rounds = nn.ModuleList(_Round(channels, dropout) for _ in range(num_rounds))

    def forward(self, pairs: Pairs, x: Tensor) -> tuple[Tensor, Tensor]:
        """The new `x` [P, D], and each round's logits [P, rounds]. `pairs` must be all of the batch's."""
        reverse_rows = pairs.row_table()[pairs.objects, pairs.subjects]
        guesses = []
        for one_round in self.rounds:
            x, logits = one_round(pairs, x, reverse_rows)
            guesses.append(logits)
        return x, torch.cat(guesses, dim=1)


class _Round(nn.Module):
    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.guess = nn.Linear(channels, 1)
        nn.init.constant_(self.guess.bias, -2.0)  # Most pairs have no relation.
        self.send = nn.Linear(channels, _MESSAGE_CHANNELS - 1)
        self.update = nn.Sequential(
            nn.Linear(channels + _NUM_GROUPS * _MESSAGE_CHANNELS + _NUM_STANDINGS, channels),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            nn.Linear(channels, channels),
        )

    def forward(self, pairs: Pairs, x: Tensor, reverse_rows: Tensor) -> tuple[Tensor, Tensor]:
        subjects, objects = pairs.subjects, pairs.objects
        normalised = self.norm(x)
        logits = widened(self.guess(normalised))  # [P, 1]
        scores = pairs.detections.scores
        both_ends_exist = (scores[subjects] * scores[objects])[:, None]

        # The last channel is 1, so its sum is the expected number of relations.
        contents = F.pad(widened(self.send(normalised)), (0, 1), value=1.0)
        messages = logits.sigmoid() * both_ends_exist * contents  # [P, _MESSAGE_CHANNELS]
        leaving = pairs.sum_by_box(subjects, messages)  # [M, _MESSAGE_CHANNELS]
        arriving = pairs.sum_by_box(objects, messages)
        reverse = F.pad(messages, (0, 0, 0, 1))[reverse_rows]
        groups = [
            leaving[subjects] - messages,  # The subject's other objects.
            arriving[objects] - messages,  # The object's other subjects.
            arriving[subjects] - reverse,  # What leads to the subject.
            leaving[objects] - reverse,  # What the object leads to.
            reverse,
        ]
        others = torch.cat(groups, dim=1)
        others = others.sign() * others.abs().log1p()  # A hub with 50 relations stays in range.

        odds = logits.clamp(-_LOGIT_LIMIT, _LOGIT_LIMIT).exp() * both_ends_exist.clamp(min=1e-6)
        share_of_subject = odds / pairs.sum_by_box(subjects, odds)[subjects]
        share_of_object = odds / pairs.sum_by_box(objects, odds)[objects]
        standings = [logits.sigmoid(), share_of_subject, share_of_object]
        return x + self.update(torch.cat([normalised, others, *standings], dim=1)), logits
