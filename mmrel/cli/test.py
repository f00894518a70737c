"""Score a checkpoint on a data set."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from mmrel.cli.arguments import (
    add_candidates,
    add_detector,
    add_run_arguments,
    add_scoring_arguments,
    config_options,
    print_metrics,
)
from mmrel.errors import MMRelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="a config of your own, to use in place of the stored one")
    parser.add_argument("checkpoint")
    add_run_arguments(parser)
    add_detector(parser, "finds the boxes for a model that sees only boxes")
    add_candidates(parser)
    parser.add_argument("--split", help="default: test if the data has one, else val")
    add_scoring_arguments(parser)
    parser.add_argument("--classwise", action="store_true", help="add each class's and each predicate's own figures")
    parser.add_argument("--out", metavar="DIR", help="gets index.html with hits and misses; FILE.pkl is mmdet's dump")
    parser.add_argument("--show-dir", metavar="DIR", help="draw truth beside prediction into this folder")
    parser.add_argument("--show", action="store_true", help="show those pictures in a window")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each")


def run(args: argparse.Namespace) -> None:
    if args.out and args.out.endswith(".json"):
        raise MMRelError(f"--out {args.out}: takes a folder or FILE.pkl. For JSON, use --json or `mmrel predict`.")
    with redirect_stdout(sys.stderr):
        from mmengine.dist import is_main_process

        from mmrel.apis import test

        results = test(
            args.checkpoint,
            args.data,
            config=args.config,
            detector=args.detector,
            detector_config=args.detector_config,
            candidates=args.candidates,
            split=args.split,
            task=args.task,
            k=args.k,
            device=args.device,
            amp=args.amp,
            options=_output_options(args) | config_options(args),
        )
    if is_main_process():
        print_metrics(results, args.json)


def _output_options(args: argparse.Namespace) -> dict:
    kind = "dump_results" if str(args.out).endswith((".pkl", ".pickle")) else "report_dir"
    options = {key: value for key, value in {"work_dir": args.work_dir, kind: args.out}.items() if value}
    if args.classwise:
        options["test_evaluator.classwise"] = True
    if args.show or args.show_dir:
        folder = args.show_dir and str(Path(args.show_dir).absolute())
        hook = dict(type="DetVisualizationHook", draw=True, show=args.show, wait_time=args.wait_time)
        options["default_hooks.visualization"] = hook | dict(test_out_dir=folder)
    return options
