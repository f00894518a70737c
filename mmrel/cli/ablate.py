"""Train and score a study's configs over seeds, and write a table and a plot."""

import argparse
import sys
from contextlib import redirect_stdout

from mmrel.cli.arguments import add_run_arguments, config_options
from mmrel.evaluation.protocols import TASKS
from mmrel.packaged_configs import find_study, packaged_studies


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help=f"a study file, or one of {', '.join(packaged_studies())}")
    add_run_arguments(parser, needs_data=True)
    parser.add_argument("--seeds", nargs="+", type=int, metavar="N", help="default: the study's, else 0 1 2")
    parser.add_argument("--rows", nargs="+", metavar="NAME", help="only these rows")
    parser.add_argument("--metrics", nargs="+", metavar="NAME", help="the table's columns; AP/CLASS is one class's AP")
    parser.add_argument("--base", metavar="CONFIG", help="what the rows inherit from, in place of the small model")
    parser.add_argument("--detector", metavar="CHECKPOINT", help="the frozen detector, in place of training one")
    parser.add_argument("--split", help="default: val")
    parser.add_argument("--task", choices=TASKS, help="for relation models; default: the study's")


def run(args: argparse.Namespace) -> None:
    study = find_study(args.study)
    with redirect_stdout(sys.stderr):
        from mmengine.dist import is_main_process

        from mmrel.apis import ablate

        table = ablate(
            study,
            args.data,
            args.work_dir,
            seeds=args.seeds,
            rows=args.rows,
            metrics=args.metrics,
            base=args.base,
            detector=args.detector,
            split=args.split,
            task=args.task,
            device=args.device,
            amp=args.amp,
            options=config_options(args),
        )
    if is_main_process():
        print(f"{table.read_text(encoding='utf-8')}\nWritten to {table}, with a .png and a .json beside it.")
