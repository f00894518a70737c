"""Label boxes and relations in the browser. Every edit is saved into the folder."""

import argparse
import threading
import webbrowser

from mmrel.cli.arguments import add_detector, add_device, printable
from mmrel.errors import MMRelError

_HIGHEST_PORT = 65535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="photos, or a data set in any layout")
    parser.add_argument("--model", metavar="CHECKPOINT", help="suggests labels; `default` is for everyday photos")
    add_detector(parser, "suggests the boxes for a model that sees only boxes")
    add_device(parser)
    parser.add_argument("--port", type=int, metavar="N", help="default: 8377, or a free one if that is taken")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")


def run(args: argparse.Namespace) -> None:
    from mmrel.labelling.server import LabelServer
    from mmrel.labelling.store import LabelStore
    from mmrel.labelling.suggestions import Suggester

    if not 0 <= (args.port or 0) <= _HIGHEST_PORT:
        raise MMRelError(f"--port lies between 0 and {_HIGHEST_PORT}, not at {args.port}.")
    if args.detector and not args.model:
        raise MMRelError("--detector finds the boxes for a --model. To get boxes alone, pass the detector as --model.")

    store = LabelStore(args.folder)
    images = store.overview()["images"]
    choices = dict(detector=args.detector, detector_config=args.detector_config, device=args.device)
    suggester = Suggester(args.model, **choices) if args.model else None
    server = LabelServer(store, suggester, args.port)

    print(
        f"{printable(str(store.root))}: {sum(image['done'] for image in images):,} of {len(images):,} images are done."
    )
    print(f"Label them at {server.url}\nEvery edit is saved as you make it. Ctrl+C stops the server.", flush=True)
    if not args.no_browser:  # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
    server.run()
