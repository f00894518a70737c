"""Show what a data set holds, and what is wrong with it."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a data set's folder, or one annotation file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    from mmrel.formats.folder import open_folder
    from mmrel.formats.summary import summarise_folder

    summary = summarise_folder(open_folder(args.path))
    if args.json:
        print(json.dumps(summary))
        return
    counts = ("images", "boxes", "relations")
    print(" " * 10 + "".join(f"{name:>11}" for name in counts))
    for split, part in (summary["splits"] | {"total": summary}).items():
        print(f"{split:<10}" + "".join(f"{part[name]:>11,}" for name in counts))
    for kind in ("classes", "predicates"):
        print(f"{len(summary[kind])} {kind}" + (": " + ", ".join(map(repr, summary[kind])) if summary[kind] else ""))
    print("\n".join(summary["problems"]) or "No problems found.")
