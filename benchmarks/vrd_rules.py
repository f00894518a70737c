"""Scores models on VRD's annotated pairs under the four rules that papers use. Prints rows of docs/results.md."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np

from mmrel.apis import SceneGraphInferencer
from mmrel.evaluation.protocols import TASKS
from mmrel.evaluation.triplets import match, summarise
from mmrel.formats.annotations import Scene
from mmrel.formats.folder import open_folder
from mmrel.structures import Detections, Pairs, instances_of

# Whether a pair is asked about once for each of its rows, k, and the least probability.
RULES = {
    "k = 1, each row": (True, 1, 0),
    "k = 1, each pair": (False, 1, 0),
    "k = 70": (False, 70, 0),
    "DR-Net's": (True, 70, 0.05),
}


def answered(scene: Scene, scores: np.ndarray, per_row: bool, k: int, least: float) -> Scene:
    """`scene` with the triplets that a rule takes from `scores` [annotated rows, predicates]."""
    pairs = scene.relations[:, [0, 2]]
    if not per_row:
        pairs, rows = np.unique(pairs, axis=0, return_index=True)
        scores = scores[rows]
    rows, kinds = (((-scores).argsort(1).argsort(1) < k) & (scores >= least)).nonzero()
    best = np.argsort(-scores[rows, kinds], kind="stable")[:100]
    relations = np.stack([pairs[rows, 0], kinds, pairs[rows, 1]], axis=1)
    return replace(scene, relations=relations[best], relation_scores=scores[rows, kinds][best])


def _scores(head: object, scene: Scene) -> np.ndarray:
    given, nothing = instances_of(scene), instances_of(scene).bboxes[:, :0]
    found = Detections.from_labels(
        given.bboxes, given.scores, given.labels, 0 * given.labels, nothing, head.num_classes
    )
    subjects, _, objects = given.labels.new_tensor(scene.relations).unbind(1)
    pairs = Pairs(found, subjects, objects, given.bboxes.new_tensor([[scene.width, scene.height]]), nothing, nothing, 1)
    return head.score(pairs, labels_known=True, num_asked=len(pairs)).scores.detach().numpy()


def _cells(scenes: Sequence[Scene], scores: Sequence[np.ndarray]) -> list[str]:
    task, results = TASKS["predicate"], []
    for rule in RULES.values():
        matches = [match(scene, answered(scene, own, *rule), task, None, 0) for scene, own in zip(scenes, scores)]
        results.append(summarise(matches, task))
    return [f"{100 * one['R@50']:.2f}" for one in results] + [f"{100 * results[0]['mR@50']:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.vrd_rules", description=__doc__)
    parser.add_argument("data")
    parser.add_argument("checkpoints", nargs="+", help="models on boxes alone")
    parser.add_argument("--held-out", action="store_true", help="score every fifth training image, and not test")
    parser.add_argument("--rare-boost", type=float, default=0.0)
    args = parser.parse_args()
    truth = open_folder(args.data).as_written("train" if args.held_out else "test")
    print("| R@50 |", " | ".join(RULES), "| mR@50, k = 1 |")
    for checkpoint in args.checkpoints:
        with redirect_stdout(sys.stderr):
            model = SceneGraphInferencer(checkpoint, device="cpu", classes=[]).model
        model.relation_head.rare_boost = args.rare_boost
        scenes = truth.renamed(model.dataset_meta["classes"], model.dataset_meta["predicates"]).scenes
        scenes = [scene for scene in (scenes[1::5] if args.held_out else scenes) if len(scene.relations)]
        print(f"| {checkpoint} |", " | ".join(_cells(scenes, [_scores(model.relation_head, s) for s in scenes])), "|")


if __name__ == "__main__":
    main()
