import os
import re
import signal
import subprocess
import sys
import threading

import pytest
from werkzeug.serving import make_server

from mmrel.labelling.app import create_app
from mmrel.labelling.store import LabelStore
from tests.chromium import browser, context  # noqa: F401
from tests.labelling.helpers import write_native, write_photos


@pytest.fixture
def folder(tmp_path):
    """Two labelled photos, and c.jpg, which no file lists."""
    folder = write_photos(tmp_path.resolve() / "photos", "a.jpg", "b.jpg", "c.jpg")
    write_native(folder)
    return folder


@pytest.fixture
def serve():
    """Serves a folder from this process, and gives the page's address."""
    servers = []

    def start(folder, suggester=None):
        app = create_app(LabelStore(folder), "token", suggester)
        servers.append(server := make_server("127.0.0.1", 0, app, threaded=True))
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        return f"http://127.0.0.1:{server.port}/token/"

    yield start
    for server in servers:
        server.shutdown()


@pytest.fixture
def command(tmp_path):
    """Starts `mmrel label`, and gives the process and the address that it prints."""
    processes = []

    def start(folder, port=0, python_options=(), **popen_options):
        arguments = [sys.executable, *python_options, "-m", "mmrel", "label", folder, f"--port={port}", "--no-browser"]
        environment = os.environ | dict(XDG_STATE_HOME=str(tmp_path / "state"))
        # A shell's background job ignores Ctrl-C, and its children would too.
        popen_options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=environment, **popen_options)
        processes.append(process)
        return process, next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))

    yield start
    for process in processes:
        process.kill()
        process.communicate()
