"""Find boxes and relations in images, and draw them."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from mmrel.cli.arguments import add_amp, add_device
from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import SCORE_THR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="image files or folders")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets predictions.json and pictures/")
    parser.add_argument("--model", required=True, metavar="CHECKPOINT", help="a final.pth, or a name from mmdet's zoo")
    parser.add_argument("--boxes", metavar="FILE", help="COCO json whose boxes are used in place of detection")
    parser.add_argument("--score-thr", type=float, default=SCORE_THR, metavar="T", help="default: %(default)s")
    add_device(parser)
    add_amp(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.score_thr <= 1:
        raise MMRelError(f"--score-thr lies between 0 and 1, not at {args.score_thr}.")
    with redirect_stdout(sys.stderr):
        from mmrel.apis import predict

        choices = dict(boxes=args.boxes, score_thr=args.score_thr, device=args.device, amp=args.amp)
        results = predict(args.inputs, args.out, args.model, **choices)
    boxes, relations = (sum(len(getattr(scene, part)) for scene in results.scenes) for part in ("boxes", "relations"))
    print(f"{len(results.scenes)} images, {boxes} boxes, {relations} relations: {results.source}")
    print(f"Pictures: {Path(args.out, 'pictures')}")
    if results.problems:
        sys.exit("\n".join(f"mmrel: {problem}" for problem in results.problems))
