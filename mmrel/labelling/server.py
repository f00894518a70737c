"""Serves the labelling page on this machine alone."""

import hmac
import logging
import os
import secrets
import socket
from pathlib import Path

import platformdirs
from filelock import FileLock
from waitress.server import create_server

from mmrel.errors import MMRelError
from mmrel.labelling.app import create_app
from mmrel.labelling.store import LabelStore
from mmrel.labelling.suggestions import Suggester

_HOST = "127.0.0.1"
_USUAL_PORT = 8377
_THREADS = 8  # A browser has at most six requests open, so a save never waits for a thread.


class LabelServer:
    """It listens from its creation, and answers during `run`.

    Args:
        port: by default 8377, or any free one if that is taken.

    Attributes:
        url: the same after a restart on the same port, so that an open page goes on saving.
    """

    def __init__(self, store: LabelStore, suggester: Suggester | None = None, port: int | None = None) -> None:
        token = hmac.new(_users_secret(), os.fsencode(store.root), "sha256").hexdigest()[:32]
        app = create_app(store, token, suggester)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns whenever a request has to wait.
        listener = _listen(port)
        self._server = create_server(app, sockets=[listener], threads=_THREADS)
        self.url = f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"

    def run(self) -> None:
        """Until Ctrl+C, after which a save that is under way still ends."""
        self._server.run()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise MMRelError(f"--port {port}: {os.strerror(error.errno or 0)}. Choose another.") from error


def _users_secret() -> bytes:
    """Made once, and readable by this user alone. It is not in the data set's folder, which gets passed on."""
    folder = Path(platformdirs.user_state_dir("mmrel"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "label-secret.lock"):
            path = folder / "label-secret"
            path.touch(mode=0o600)
            if not path.read_bytes():
                path.write_bytes(secrets.token_bytes(32))
            return path.read_bytes()
    except OSError:  # Without a home folder, the address changes with every start.
        return secrets.token_bytes(32)
