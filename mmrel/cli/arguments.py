"""Arguments that several commands share."""

import argparse
import json

from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import TASKS


def add_amp(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--amp", action="store_true", help="compute in 16 bits where the CPU or GPU can")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="cpu or cuda:0, say; default: a GPU if there is one")


def add_detector(parser: argparse.ArgumentParser, purpose: str) -> None:
    about = f"a file, a name from mmdet's zoo, or hf://NAME or a folder from Hugging Face: {purpose}"
    parser.add_argument("--detector", metavar="CHECKPOINT", help=about)
    parser.add_argument("--detector-config", metavar="FILE", help="its config, if the checkpoint stores none")


def add_size(parser: argparse.ArgumentParser) -> None:
    about = "smaller is faster and less accurate; DETR's is 800 on the shorter side, a trained model's on the longer"
    parser.add_argument("--size", type=int, metavar="PIXELS", help=about)


def add_candidates(parser: argparse.ArgumentParser) -> None:
    about = "for learned NMS without a detector: boxes before NMS as COCO results, in one file or one a split"
    parser.add_argument("--candidates", nargs="+", default=(), metavar="FILE", help=about)


def add_run_arguments(parser: argparse.ArgumentParser, needs_data: bool = False) -> None:
    parser.add_argument(
        "--data", required=needs_data, metavar="DIR", help="a data set's folder, with annotations and images"
    )
    parser.add_argument("--work-dir", metavar="DIR", help="where logs and results go")
    add_device(parser)
    add_amp(parser)
    parser.add_argument(
        "--cfg-options", nargs="+", action="extend", default=[], metavar="K=V", help="overrule keys of the config"
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], help="set by tools/dist_*.sh")
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)  # mmdet's tools take it.


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=TASKS, help="default: relations on detected boxes")
    about_k = "how many predicates a pair may contribute; default: 1 for vg150's R@N, with ngR@N beside, else all"
    parser.add_argument("--k", type=_at_least_1, help=about_k)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _at_least_1(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"is a whole number of at least 1, not {text}")
    return int(text)


def printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def print_metrics(results: dict, as_json: bool) -> None:
    if as_json:
        print(json.dumps(results))
        return
    width = max(map(len, results))
    for key, value in results.items():
        print(f"{printable(key):<{width}}{_shown(value):>14}")


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{100 * value:.1f}"
    return "default" if value is None else str(value)


def config_options(args: argparse.Namespace) -> dict:
    """`--cfg-options` as mmengine parses them, and `--launcher`."""
    from mmengine.config import DictAction

    if wrong := [option for option in args.cfg_options if "=" not in option]:
        raise MMRelError(f"--cfg-options takes KEY=VALUE, not {wrong[0]!r}.")
    parsed = argparse.Namespace()
    DictAction([], "options")(argparse.ArgumentParser(), parsed, args.cfg_options)
    return parsed.options | ({"launcher": args.launcher} if args.launcher else {})
