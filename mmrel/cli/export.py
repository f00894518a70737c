"""Write a model's learned NMS and relation head as ONNX."""

import argparse
import sys
from contextlib import redirect_stdout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a final.pth, or `default` for the relation model that ships with mmrel")
    parser.add_argument("out", help="a folder, FILE.onnx for a single part, or FILE.safetensors for the whole model")


def run(args: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr):
        from mmrel.apis import export

        files = export(args.checkpoint, args.out)
    print(*files, sep="\n")
