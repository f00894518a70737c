"""The `mmrel` command."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

import mmrel
from mmrel.cli import ablate, convert, evaluate, explain, export, inspect, label, predict, quickstart, test, train
from mmrel.cli.arguments import printable
from mmrel.compat import quick_start
from mmrel.errors import MMRelError

COMMANDS = {
    "train": train,
    "test": test,
    "predict": predict,
    "explain": explain,
    "evaluate": evaluate,
    "inspect": inspect,
    "convert": convert,
    "label": label,
    "ablate": ablate,
    "export": export,
    "quickstart": quickstart,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("mmrel", description="Relation attention, learned NMS and scene graphs for mmdet.")
    parser.add_argument("--version", action="version", version=mmrel.__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="import your own components first; may be repeated",
        )
        command.set_defaults(run=module.run, only_predicts=module in (predict, export))
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may not be able to show a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:  # mmdet's calls to torch are the cause, and nothing the user can change.
        for category in (FutureWarning, DeprecationWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", "pkg_resources is deprecated")
        warnings.filterwarnings("ignore", module=r"torch\.functional|mm(det|engine|cv)\.", category=UserWarning)
    if argv is None:  # The process is the command's own.
        quick_start.enable(args.only_predicts and not args.imports)
    try:
        _import(args.imports)
        args.run(args)
    except (MMRelError, OSError) as error:
        # A data loader's worker wraps the message in its own traceback.
        sys.exit("mmrel: " + printable(str(error).strip().rpartition("mmrel.errors.MMRelError: ")[2]))
    except ModuleNotFoundError as error:  # The small install leaves most libraries out.
        sys.exit(f"mmrel: this needs the package {error.name}. Install it, or mmrel with all its dependencies.")
    except KeyboardInterrupt:
        sys.exit(130)


def _import(modules: list[str]) -> None:
    if modules:
        sys.path.append(os.getcwd())
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise MMRelError(f"--import {module}: {error}.") from error
