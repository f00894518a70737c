"""The options that choose which boxes and triplets `mmrel predict` keeps."""

import argparse

_NAMES = ("score_thr", "box_thr", "triplet_thr", "classes", "predicates", "max_triplets")


def add_filter_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what is kept", "Each threshold is by default the model's own.")
    group.add_argument("--score-thr", type=float, metavar="T", help="the least score of boxes and triplets alike")
    group.add_argument("--box-thr", type=float, metavar="T", help="the least score of a box, also in a triplet")
    group.add_argument("--triplet-thr", type=float, metavar="T", help="the least score of a triplet")
    about_classes = "only these boxes, and the triplets between them"
    group.add_argument("--classes", nargs="+", action="extend", metavar="NAME", help=about_classes)
    about_predicates = 'only these triplets, such as: hold "sit on"'
    group.add_argument("--predicates", nargs="+", action="extend", metavar="NAME", help=about_predicates)
    group.add_argument("--max-triplets", type=int, metavar="N", help="only the N best of an image or frame")


def filter_choices(args: argparse.Namespace) -> dict:
    """The keyword arguments of `SceneFilter.for_model`, which `SceneGraphs` takes too."""
    return {name: getattr(args, name) for name in _NAMES}
