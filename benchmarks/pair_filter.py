"""How many true pairs a pair filter keeps on annotated boxes, and how many of all pairs it drops."""

import argparse
import sys
from contextlib import redirect_stdout

import numpy as np
import torch

from mmrel.engine.checkpoints.building import build_model
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.formats.folder import open_folder
from mmrel.structures import Detections, Pairs, instances_of
from mmrel.structures.pairs import all_pairs


@torch.no_grad()
def _scores(model: torch.nn.Module, data: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Each ordered pair's score, 0 past the filter's `max_pairs`, and whether it is annotated."""
    names, scores, true = model.dataset_meta, [], []
    for scene in open_folder(data).split(split).renamed(names["classes"], names["predicates"]).scenes:
        given = instances_of(scene)
        found = Detections.without_features(given.bboxes, given.scores, given.labels)
        found, size = (
            found.with_certain_labels(given.labels, len(names["classes"])),
            torch.tensor([[scene.width, scene.height]]),
        )
        pairs = Pairs(found, *all_pairs(found.images), size.float(), found.feats, found.feats, 1)
        own = model.pair_filter(pairs).softmax(1)[:, 1].numpy()
        scores.append(own * ((-own).argsort().argsort() < model.pair_filter.max_pairs))
        annotated = set(map(tuple, scene.relations[:, [0, 2]].tolist()))
        true += [ends in annotated for ends in zip(pairs.subjects.tolist(), pairs.objects.tolist())]
    return np.concatenate(scores), np.array(true)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pair_filter", description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data")
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):
        model = build_model(open_checkpoint(args.checkpoint))
    for split in ("train", "val"):
        scores, true = _scores(model, args.data, split)
        kept = scores >= model.pair_filter.score_thr
        print(f"{split}: keeps {kept[true].mean():.1%} of the true pairs, and drops {1 - kept.mean():.1%} of all")


if __name__ == "__main__":
    main()
