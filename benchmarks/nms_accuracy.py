"""Learned NMS against NMS and Soft-NMS that were tuned on val, all scored on test. Prints a row of docs/results.md."""

import argparse
import json
import shutil
import statistics
import sys
from contextlib import redirect_stdout
from pathlib import Path

from mmrel.apis import train
from mmrel.engine.judging.comparison import LEARNED, NMS_SWEEP, OWN, SOFT_NMS_SWEEP, compare_suppression
from mmrel.engine.testing.scoring import loaded_runner
from mmrel.engine.training.work_folder import CACHE
from mmrel.tables import BOX_METRICS


def one_seed(args: argparse.Namespace, seed: int) -> dict[str, dict]:
    folder, options = Path(args.work_dir, f"seed{seed}"), {"randomness.seed": seed, "keep_if_worse": True}
    options |= dict(cache_dir=args.work_dir, flip_prob=args.flip_prob)
    final = train("learned-nms", args.data, folder, detector=args.detector, resume=True, amp=args.amp, options=options)
    on_val = json.loads((folder / "comparison.json").read_text())
    tuned = {name: settings for name, settings in (NMS_SWEEP | SOFT_NMS_SWEEP).items() if name in on_val}
    with loaded_runner(final, options={"test_dataloader.dataset.split": "test", "model.amp": args.amp}) as runner:
        on_test = compare_suppression(runner.detector, runner.test_dataloader.dataset, tuned)
    best = max(tuned, key=lambda name: on_val[name][BOX_METRICS[0]])
    names = {"own NMS": OWN, "tuned NMS": next(iter(tuned)), "best rival": best, "learned": LEARNED}
    return {role: on_test[name].metrics for role, name in names.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.nms_accuracy", description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("data", help="with train, val and test splits")
    parser.add_argument("work_dir")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--flip-prob", type=float, default=0.0)
    parser.add_argument("--amp", action="store_true")
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):
        runs = [one_seed(args, seed) for seed in args.seeds]
    shutil.rmtree(Path(args.work_dir, CACHE), ignore_errors=True)
    for role in runs[0]:
        columns = {key: [100 * run[role][key] for run in runs] for key in (*BOX_METRICS, "precision", "recall")}
        cells = [f"{key} {statistics.mean(values):.2f}" for key, values in columns.items()]
        print(f"{role:<11}", *cells, "mAP by seed", *(f"{value:.2f}" for value in columns[BOX_METRICS[0]]))


if __name__ == "__main__":
    main()
