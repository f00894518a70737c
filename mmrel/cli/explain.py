"""Draw what a detection attends to, and which box suppressed which."""

import argparse
import sys
from contextlib import redirect_stdout

from mmrel.cli.arguments import add_device
from mmrel.errors import MMRelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image")
    parser.add_argument("--model", required=True, metavar="CHECKPOINT", help="with a relation neck or learned NMS")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets the pictures and explanation.json")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--detection", type=int, default=0, metavar="N", help="as detections.png numbers it; default: 0"
    )
    choice.add_argument(
        "--at", nargs=2, type=float, metavar=("X", "Y"), help="the best detection that holds this point"
    )
    parser.add_argument("--top", type=int, default=5, metavar="K", help="objects for each head; default: %(default)s")
    add_device(parser)


def run(args: argparse.Namespace) -> None:
    if args.top < 1:
        raise MMRelError(f"--top is at least 1, not {args.top}.")
    with redirect_stdout(sys.stderr):
        from mmrel.apis import explain

        choices = dict(detection=args.detection, at=args.at, top=args.top, device=args.device)
        result = explain(args.image, args.model, args.out, **choices)
    chosen = result.detections[result.chosen]
    print(f"Detection {result.chosen} of {len(result.detections)}: {chosen.label} {chosen.score:.2f} at {chosen.box}")
    for name, heads in result.attention.items():
        print(f"{name} attends to " + ", ".join(f"{one.label} {one.weight:.2f}" for one in heads["all heads"]))
    if result.suppressions:
        print(f"It suppresses {sum(one.by == chosen for one in result.suppressions)} boxes.")
    print(f"Pictures: {args.out}")
