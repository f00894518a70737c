"""Train, score and draw all three parts, on generated scenes or your own data."""

import argparse

_COLUMNS = {"mAP": "coco/bbox_mAP", "AP50": "coco/bbox_mAP_50", "R@50": "R@50", "F1": "F1"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="DIR", help="default: generated scenes")
    parser.add_argument("--work-dir", metavar="DIR", help="default: a new folder in work_dirs/")


def run(args: argparse.Namespace) -> None:
    from mmrel.apis.quickstart import quickstart

    result = quickstart(args.data, args.work_dir)
    split = next(iter(result.metrics.values()))["split"]
    print(f"\n{f'On the {split} split':<32}" + "".join(f"{name:>7}" for name in _COLUMNS))
    for name, metrics in result.metrics.items():
        cells = (f"{100 * metrics[key]:.1f}" if key in metrics else "-" for key in _COLUMNS.values())
        print(f"{name:<32}" + "".join(f"{cell:>7}" for cell in cells))
    if len(result.metrics) == 1:
        print("The data has no relations, so DR-Net was not trained.")
    print(f"\nPictures: {result.pictures}\nModel:    {result.model}")
