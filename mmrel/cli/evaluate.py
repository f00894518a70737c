"""Score any model's predictions from a file."""

import argparse
import sys

from mmrel.cli.arguments import add_scoring_arguments, print_metrics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gt", required=True, metavar="FILE", help="the annotations, or a folder for its test split")
    parser.add_argument("--pred", required=True, metavar="FILE", help="a native file with scores")
    parser.add_argument("--protocol", choices=["vrd", "vg150"], help="default: the task's, else vg150")
    parser.add_argument("--train", metavar="FILE", help="the training annotations, for zR@N and the frequency baseline")
    add_scoring_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mmrel.evaluation.files import evaluate

    results, notes = evaluate(args.gt, args.pred, protocol=args.protocol, task=args.task, k=args.k, train=args.train)
    for note in notes:
        print(note, file=sys.stderr)
    print_metrics(results, args.json)
