"""Train a config on a data set."""

import argparse

from mmrel.cli.arguments import add_candidates, add_detector, add_run_arguments, config_options
from mmrel.packaged_configs import find_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", help="a file, or a packaged config such as relation-rcnn_r18_small or drnet_r18_small"
    )
    add_run_arguments(parser)
    add_detector(parser, "the frozen detector")
    add_candidates(parser)
    parser.add_argument("--load-from", metavar="CHECKPOINT", help="fine-tune this; its labels carry over by name")
    parser.add_argument("--stage", help="train only this stage: detector, post_processor, pair_filter or relation_head")
    about_resume = "go on from the latest checkpoint, or this one; a finished run goes on if it gets more epochs"
    parser.add_argument("--resume", nargs="?", const="auto", metavar="CHECKPOINT", help=about_resume)
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size")


def run(args: argparse.Namespace) -> None:
    config = find_config(args.config)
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
        stage=args.stage,
        resume=args.resume is not None,
        device=args.device,
        amp=args.amp,
        options=options,
    )
    if is_main_process():
        if (comparison := final.with_name("comparison.md")).is_file():
            print("\n" + comparison.read_text(encoding="utf-8"))
        print(f"The model is in {final}.")
