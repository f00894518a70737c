"""Show what a data set holds, and what is wrong with it."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from mmrel.cli.arguments import printable
from mmrel.errors import MMRelError

_MAX_NAMES, _MAX_PROBLEMS = 200, 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a data set's folder, or one annotation file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--sheet", metavar="FILE.jpg", type=Path, help="for sample images; default: a temporary file")


def run(args: argparse.Namespace) -> None:
    from mmrel.formats.folder import open_folder
    from mmrel.formats.summary import summarise_folder
    from mmrel.visualization.sheet import write_sheet

    if args.sheet and (args.sheet.suffix.lower() not in (".jpg", ".jpeg", ".png") or args.sheet.exists()):
        raise MMRelError(f"--sheet {args.sheet}: must be a .jpg or .png that does not exist yet.")
    summary = summarise_folder(folder := open_folder(args.path))
    print(json.dumps(summary) if args.json else "\n".join(map(printable, _lines(summary))))
    if args.sheet or not args.json:
        write_sheet(folder, sheet := args.sheet or Path(tempfile.mkdtemp(prefix="mmrel-"), "samples.jpg"))
        print(f"Sample images: {sheet}", file=sys.stderr if args.json else sys.stdout)
    if errors := summary["errors"]:
        sys.exit(f"mmrel: {len(errors)} of the problems would stop training. The first: {printable(errors[0])}")


def _lines(summary: dict) -> list[str]:
    counts = ("images", "boxes", "relations")
    lines = [" " * 10 + "".join(f"{name:>11}" for name in counts)]
    for split, part in (summary["splits"] | {"total": summary}).items():
        lines.append(f"{split:<10}" + "".join(f"{part[name]:>11,}" for name in counts))
    for kind in ("classes", "predicates"):
        rows = [f"{name} ({summary['counts'][kind][name]:,})" for name in summary[kind][:_MAX_NAMES]]
        lines.append(f"{len(summary[kind])} {kind}" + ": " * bool(rows) + ", ".join(rows))
    if (more := len(problems := summary["problems"]) - _MAX_PROBLEMS) > 0:
        problems = [*problems[:_MAX_PROBLEMS], f"And {more:,} more, which --json lists."]
    return lines + (problems or ["No problems found."])
