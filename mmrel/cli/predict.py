"""Find boxes and relations in images or videos, and draw them."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from mmrel.cli.arguments import add_amp, add_detector, add_device, add_size, printable
from mmrel.cli.filter_options import add_filter_options, filter_choices

_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="images, folders, videos, or a camera's number")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets index.html, pictures, json and csv")
    parser.add_argument(
        "--model", metavar="FILE", help="a checkpoint or a model.onnx; default: the model for everyday photos"
    )
    add_detector(parser, "for a model that sees only boxes; default: facebook/detr-resnet-50")
    parser.add_argument("--boxes", metavar="FILE", help="COCO json whose boxes are used in place of detection")
    parser.add_argument("--hide-unrelated", action="store_true", help="draw no boxes that have no triplet")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="of a video, look at every Nth frame")
    add_size(parser)
    add_device(parser)
    add_amp(parser)
    add_filter_options(parser)


def run(args: argparse.Namespace) -> None:
    terminal, videos = sys.stdout, set()

    def show(graph: Any) -> None:
        _show(terminal, graph)
        if graph.frame is not None:
            videos.add(graph.scene.name)

    with redirect_stdout(sys.stderr):
        from mmrel.apis import predict

        names = ("detector", "detector_config", "boxes", "hide_unrelated", "every", "size", "device", "amp")
        choices = {name: getattr(args, name) for name in names} | filter_choices(args)
        results = predict(args.inputs, args.out, args.model, on_result=show, **choices)
    if results.scenes:
        print(f"\nOpen {Path(args.out, 'index.html')}. Beside it are pictures/, predictions.json and triplets.csv.")
    elif videos:
        print(f"\nOpen {Path(args.out, 'index.html')}. Beside it, triplets.csv says when each triplet holds.")
    if videos:
        print(f"Videos, and a JSON line for each frame, are in {Path(args.out, 'videos')}.")
    if results.problems:
        sys.exit("\n".join(f"mmrel: {printable(problem)}" for problem in results.problems))


def _show(terminal: TextIO, graph: Any) -> None:
    triplets = [f"{one.subject} – {one.predicate} → {one.object}" for one in graph.triplets]
    if graph.frame is not None:
        lines = [f"{graph.scene.name}, frame {graph.frame}: {'; '.join(triplets[:3])}"]
    else:
        lines = [f"{graph.scene.name}: {len(graph.scene.boxes)} boxes, {len(triplets)} triplets"]
        lines += [f"  {score:.2f}  {text}" for text, score in zip(triplets[:_SHOWN], graph.scene.relation_scores)]
    print(*map(printable, lines), sep="\n", file=terminal, flush=True)
