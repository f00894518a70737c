"""Prints how steady the triplets of videos are, with and without tracking, and the IDF1 of their people.

IDF1 needs MOTChallenge's ground truth beside the video: clip.gt.txt for clip.mp4.
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from trackers import IoU
from trackers.eval.identity import compute_identity_metrics

from mmrel.apis import SceneGraphs
from mmrel.formats.annotations import Scene
from mmrel.formats.videos import read_video
from mmrel.tracking.scene_tracker import SceneTracker


def steadiness(scenes: Sequence[Scene], classes: Sequence[str]) -> str:
    """How many triplets come or go between frames, as a user reads them, and how many a frame has."""
    shown = []
    for scene in scenes:
        names = scene.box_names(classes)
        shown.append({(names[subject], predicate, names[target]) for subject, predicate, target in scene.relations})
    changes = sum(len(earlier ^ later) for earlier, later in itertools.pairwise(shown))
    return f"{changes} | {np.mean([len(triplets) for triplets in shown]):.1f}"


def idf1(scenes: Sequence[Scene], person: int, truth_file: Path) -> float:
    """TrackEval's, as the trackers package has it, at an IoU of 0.5."""
    truth = np.loadtxt(truth_file, delimiter=",")  # Frame, id, left, top, width, height. All count from 1.
    true_ids, found_ids, overlaps = [], [], []
    for frame, scene in enumerate(scenes, 1):
        rows, people = truth[truth[:, 0] == frame], scene.keep_boxes(scene.labels == person)
        corners = rows[:, 2:4] - 1
        true_ids.append(rows[:, 1].astype(int))
        found_ids.append(people.track_ids)
        overlaps.append(IoU().compute(np.hstack([corners, corners + rows[:, 4:6]]), people.boxes))
    return compute_identity_metrics(true_ids, found_ids, overlaps)["IDF1"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tracking", description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--size", type=int)
    parser.add_argument("--triplet-thr", type=float)
    args = parser.parse_args()
    graphs = SceneGraphs(args.model, size=args.size, triplet_thr=args.triplet_thr)

    print("| Video | Changes, frame by frame | Triplets | Changes, tracked | Triplets | IDF1 |")
    print("|---|--:|--:|--:|--:|--:|")
    for video in args.videos:
        tracker, separate, tracked = SceneTracker(graphs.filter), [], []
        for frame in read_video(video):
            found = graphs.model(frame.bgr[..., ::-1])
            separate.append(graphs.filter(found))
            tracked.append(tracker(found, frame.bgr, frame.seconds))
        truth_file = video.with_suffix(".gt.txt")
        score = f"{100 * idf1(tracked, graphs.classes.index('person'), truth_file):.1f}" if truth_file.exists() else ""
        cells = video.name, steadiness(separate, graphs.classes), steadiness(tracked, graphs.classes), score
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
