"""Train on a data set, by a config or by a recipe that follows the data."""

import argparse
import json
from pathlib import Path

from mmrel.cli.arguments import add_candidates, add_detector, add_run_arguments, config_options, print_metrics
from mmrel.packaged_configs import find_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about_config = "a file, or a packaged config such as drnet_r18_small; default: a recipe that follows --data"
    parser.add_argument("config", nargs="?", help=about_config)
    add_run_arguments(parser)
    add_detector(parser, "the frozen detector")
    add_candidates(parser)
    parser.add_argument("--load-from", metavar="CHECKPOINT", help="fine-tune this; its labels carry over by name")
    parser.add_argument("--minutes", type=float, metavar="N", help="without a config, the time for boxes; default: 30")
    parser.add_argument("--stage", help="train only this stage: detector, roi_head, post_processor and so on")
    about_resume = "go on from the latest checkpoint, or this one; a finished run goes on if it gets more epochs"
    parser.add_argument("--resume", nargs="?", const="auto", metavar="CHECKPOINT", help=about_resume)
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size")


def run(args: argparse.Namespace) -> None:
    config = find_config(args.config) if args.config else None
    from mmengine.dist import is_main_process

    from mmrel.apis import train

    options = config_options(args)
    if args.auto_scale_lr:
        options["auto_scale_lr.enable"] = True
    if args.resume not in (None, "auto"):
        options["resume_from"] = args.resume
    final = train(
        config,
        args.data,
        args.work_dir,
        detector=args.detector,
        detector_config=args.detector_config,
        candidates=args.candidates,
        load_from=args.load_from,
        minutes=args.minutes,
        stage=args.stage,
        resume=args.resume is not None,
        device=args.device,
        amp=args.amp,
        options=options,
    )
    if is_main_process():
        _print_results(final, by_recipe=config is None)


def _print_results(final: Path, by_recipe: bool) -> None:
    folder = final.parent
    comparisons = [folder / "comparison.md"] + [folder / "post_processor" / "comparison.md"] * by_recipe
    if comparison := next(filter(Path.is_file, comparisons), None):
        print("\n" + comparison.read_text(encoding="utf-8"))
    if by_recipe and (folder / "curves.png").is_file():
        metrics = json.loads((folder / "metrics.json").read_text())
        if "F1" in metrics:
            print("Relations on detected boxes:")
            print_metrics({key: metrics[key] for key in ("precision", "recall", "F1", "R@50")}, as_json=False)
        print(f"{folder} has curves.png, predictions.jpg, and the config.py that repeats this run.")
    print(f"The model is in {final}.")
