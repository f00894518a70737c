"""Write a data set in any format as native files, or as tasks for Label Studio."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mmrel.cli.arguments import printable
from mmrel.errors import MMRelError

if TYPE_CHECKING:
    from mmrel.formats.conversion import LabelStudioProject


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a data set's folder, or one annotation file such as a predictions.json")
    parser.add_argument("out", help="a folder, which gets a file for each split; or FILE.json, for a single split")
    parser.add_argument("--to", choices=("native", "label-studio"), default="native", help="default: native")
    parser.add_argument(
        "--images", metavar="DIR", type=Path, help="for label-studio: the photos that a predictions.json was made from"
    )


def run(args: argparse.Namespace) -> None:
    from mmrel.formats.conversion import convert, convert_to_label_studio

    if args.to == "native":
        if args.images:
            raise MMRelError("--images goes with --to label-studio.")
        print(*convert(args.path, args.out), sep="\n")
        return
    project = convert_to_label_studio(args.path, args.out, args.images)
    print(*project.tasks, project.config, sep="\n")
    print(*map(printable, _next_steps(project)), sep="\n", file=sys.stderr)


def _next_steps(project: "LabelStudioProject") -> list[str]:
    lines = []
    if project.missing:
        lines.append(
            f"{len(project.missing)} images, such as {project.missing[0]}, were not found, so their tasks keep the "
            "name as it is. If they are elsewhere, remove these files and convert again with --images DIR."
        )
    if project.images:
        lines += [
            "1. Start Label Studio so that it serves the images:",
            "   LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={shlex.quote(str(project.document_root))} label-studio",
            f"2. Create a project, with {project.config} as the code of its labeling interface.",
            f"3. Add {project.images} as a source storage of the type Local files. Do not sync it.",
            f"4. Import {', '.join(map(str, project.tasks))}.",
        ]
    return lines
