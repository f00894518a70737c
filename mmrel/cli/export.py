"""Write a model as one ONNX file, from photo to scene graph, and check it."""

import argparse
import sys
from contextlib import redirect_stdout

from mmrel.cli.arguments import add_detector, add_size, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a final.pth, or `default` for the relation model that ships with mmrel")
    parser.add_argument("out", help="a folder, for model.onnx and its parts; or FILE.safetensors, for a checkpoint")
    parser.add_argument("--int8", action="store_true", help="quantise it, and print the accuracy before and after")
    parser.add_argument("--data", metavar="DIR", help="a data set to check it on; --int8 needs one")
    add_size(parser)
    add_detector(parser, "for a model that sees only boxes; default: facebook/detr-resnet-50")


def run(args: argparse.Namespace) -> None:
    terminal = sys.stdout

    def show(text: str) -> None:
        print(*map(printable, text.split("\n")), sep="\n", file=terminal, flush=True)

    with redirect_stdout(sys.stderr):
        from mmrel.apis import export

        names = ("detector", "detector_config", "size", "int8", "data")
        files = export(args.checkpoint, args.out, report=show, **{name: getattr(args, name) for name in names})
    print(*files, sep="\n")
