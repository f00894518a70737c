"""Write a data set in any format as native files."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a data set's folder, or one annotation file")
    parser.add_argument("out", help="a folder, which gets a file for each split; or FILE.json, for a single split")


def run(args: argparse.Namespace) -> None:
    from mmrel.formats.conversion import convert

    for path in convert(args.path, args.out):
        print(path)
