"""Who gets an answer, and the command itself."""

import io
import json
import signal
import stat
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
from PIL import Image

from mmrel.cli.main import main
from mmrel.labelling.app import create_app
from mmrel.labelling.store import LabelStore
from tests.labelling.helpers import key_of, write_photos


@pytest.fixture
def served(folder):
    """A client, the path of a.jpg, and a request that would empty it."""
    store = LabelStore(folder)
    client, path = create_app(store, "token").test_client(), f"images/{key_of(store, 'a.jpg')}"
    return client, path, dict(base=client.get(f"/token/{path}").json["labels"], labels={})


@pytest.mark.parametrize(
    ("token", "headers"),
    [
        ("wrong", {}),
        ("tökén", {}),
        ("token", {"Host": "example.test"}),
        ("token", {"Host": "127.0.0.1.example.test:80"}),
        ("token", {"Origin": "http://example.test"}),
        ("token", {"Origin": "http://localhost:1"}),
        ("token", {"Origin": "null"}),
    ],
)
def test_strangers_neither_read_nor_change_anything(served, folder, token, headers):
    client, path, change = served
    before = (folder / "train.json").read_bytes()
    answers = [client.get(f"/{token}/{end}", headers=headers) for end in ("", "images", path, f"{path}/photo")]
    answers += [client.put(f"/{token}/{path}", headers=headers, json=change), client.get("/")]
    assert all(answer.status_code == 403 and list(answer.json) == ["error"] for answer in answers)
    assert (folder / "train.json").read_bytes() == before
    assert client.put(f"/token/{path}", headers={"Origin": "http://localhost"}, json=change).json["outcome"] == "saved"


def test_only_the_data_sets_images_are_served(folder, tmp_path):
    write_photos(tmp_path, "private.jpg")
    (tmp_path / "secret.txt").write_text("the secret")
    (folder / "link.jpg").symlink_to(tmp_path / "secret.txt")
    store = LabelStore(folder)
    client = create_app(store, "token").test_client()
    photo = client.get(f"/token/images/{key_of(store, 'a.jpg')}/photo")
    assert Image.open(io.BytesIO(photo.data)).size == (200, 120)
    assert photo.headers["Cross-Origin-Resource-Policy"] == "same-origin"

    paths = [
        "train.json",
        "page/../store.py",
        "page/..%2Fstore.py",
        "images/..%2Fprivate.jpg/photo",
        "images/../versions",
    ]
    for path in [*paths, "images/a.jpg/photo", f"images/{key_of(store, 'link.jpg')}/photo"]:
        answer = client.get(f"/token/{path}")
        assert answer.status_code >= 400 and list(answer.json) == ["error"] and "the secret" not in answer.text


BOX = dict(key="a", name="hat", corners=[1, 2, 3, 4])


@pytest.mark.parametrize(
    "labels",
    [
        dict(boxes=[BOX, BOX]),
        dict(boxes=[BOX | dict(name=" ")]),
        dict(boxes=[BOX | dict(corners=[5, 2, 3, 4])]),
        dict(boxes=[BOX | dict(corners=[1, 2, 3, float("nan")])]),
        dict(boxes=[BOX | dict(row="[]")]),
        dict(boxes=[BOX], triplets=[dict(key="t", subject="a", predicate="on", object="b")]),
    ],
)
def test_labels_that_would_spoil_the_file_are_refused(served, folder, labels):
    client, path, change = served
    before = (folder / "train.json").read_bytes()
    assert client.put(f"/token/{path}", json=change | dict(labels=labels)).status_code == 400
    assert (folder / "train.json").read_bytes() == before


def test_the_command_listens_on_this_machine_alone_and_imports_no_torch(command, folder, tmp_path):
    with (tmp_path / "imports").open("w") as imports:
        process, url = command(folder, python_options=["-X", "importtime"], stderr=imports)
    assert {connection.laddr.ip for connection in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    fetch = build_opener(ProxyHandler({})).open
    assert len(json.load(fetch(url + "images"))["images"]) == 3
    with pytest.raises(HTTPError, match="403"):
        fetch(Request(url + "images", headers={"Host": "example.test"}))
    assert stat.S_IMODE(next(tmp_path.glob("state/*/label-secret")).stat().st_mode) == 0o600

    port = urlsplit(url).port
    with pytest.raises(SystemExit, match=f"--port {port}: .* in use"):
        main(["label", str(folder), f"--port={port}", "--no-browser"])
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    imported = {line.rpartition("|")[2].strip() for line in (tmp_path / "imports").read_text().splitlines()}
    assert "flask" in imported and "torch" not in imported
