"""The labelling page and what it calls, as a WSGI application. Only the holder of the address gets an answer."""

import hmac
import io
from pathlib import Path

from flask import Blueprint, Flask, Response, abort, g, request, send_file
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import HTTPException

from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.formats.images import read_rgb
from mmrel.labelling.labels import Box, Labels
from mmrel.labelling.store import LabelStore, UnknownImage
from mmrel.labelling.suggestions import Suggester
from mmrel.visualization.report import PAGE as SHARED_PAGE

_PAGE = Path(__file__).with_name("page")
_LONGEST_SIDE = 4096  # Enough to zoom in on, and the largest texture that every graphics card takes.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}


class _Change(BaseModel):
    base: Labels
    labels: Labels


class _LabelledBoxes(BaseModel):
    boxes: list[Box]


def create_app(store: LabelStore, token: str, suggester: Suggester | None = None) -> Flask:
    """Everything is served below /`token`/."""
    app = Flask(__name__, static_folder=None)
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]  # Any other name is a page that points its DNS here.
    app.register_blueprint(_routes(store, suggester), url_prefix="/<token>")

    @app.url_value_preprocessor
    def take_token(endpoint: str | None, values: dict | None) -> None:
        g.token = (values or {}).pop("token", "")

    @app.before_request
    def refuse_strangers() -> None:
        if not hmac.compare_digest(g.token.encode(), token.encode()):
            abort(403, "Open the whole address that `mmrel label` printed.")
        own_origin = f"http://{request.host}"
        if request.headers.get("Origin", own_origin) != own_origin:
            abort(403, "Other pages may not call this server.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    for kind in (HTTPException, ValidationError, MMRelError, OSError):
        app.register_error_handler(kind, _error_response)
    return app


def _error_response(error: Exception) -> tuple[dict, int]:
    if isinstance(error, HTTPException):
        return dict(error=error.description), error.code or 500
    if isinstance(error, ValidationError):
        return dict(error=f"These are not valid labels: {error.errors()[0]['msg']}."), 400
    if isinstance(error, OSError):
        return dict(error=f"{error.filename or 'The folder'}: {error.strerror or error}."), 507
    return dict(error=str(error)), 404 if isinstance(error, UnknownImage) else 422


def _routes(store: LabelStore, suggester: Suggester | None) -> Blueprint:
    routes = Blueprint("labelling", __name__)
    page_files = {path.name: path for folder in (SHARED_PAGE, _PAGE) for path in folder.iterdir()}

    def describe(key: str, labels: Labels) -> dict:
        return dict(fingerprint=labels.fingerprint(), file=store.file_of(key), **store.vocabulary())

    @routes.get("/", defaults=dict(name="index.html"))
    @routes.get("/page/<name>")
    def page_file(name: str) -> Response:
        path = page_files.get(name) or abort(404)
        return send_file(path, _MEDIA_TYPES[path.suffix])  # Windows' own table calls .js plain text.

    @routes.get("/images")
    def images() -> dict:
        return store.overview() | dict(has_model=suggester is not None, threshold=SCORE_THR)

    @routes.get("/images/<key>")
    def read_labels(key: str) -> dict:
        labels, entry = store.labels_of(key), store.entry(key)
        return dict(labels=labels.model_dump(), size=entry.size) | describe(key, labels)

    @routes.put("/images/<key>")
    def save_labels(key: str) -> dict:
        change = _Change.model_validate(request.get_json())
        labels, outcome = store.save(key, change.base, change.labels)
        is_as_sent = labels.fingerprint() == change.labels.fingerprint()
        return dict(outcome=outcome, labels=None if is_as_sent else labels.model_dump()) | describe(key, labels)

    @routes.get("/images/<key>/photo")
    def photo(key: str) -> Response:
        return _photo_response(store.entry(key).path)

    @routes.get("/images/<key>/versions")
    def versions(key: str) -> list[dict]:
        return [version.model_dump() for version in store.versions(key)]

    @routes.post("/images/<key>/suggestions")
    def suggestions(key: str) -> dict:
        if suggester is None:
            abort(404, "This server was started without --model.")
        if suggester.is_loading:
            return dict(loading=True)
        boxes = _LabelledBoxes.model_validate(request.get_json()).boxes
        return suggester.suggest(store.entry(key).path, boxes, *store.spellings())

    return routes


def _photo_response(path: Path) -> Response:
    """The pixels as training sees them. No file is passed on as it is, whatever a data set names as its image."""
    status = path.stat()
    version = f"{status.st_mtime_ns}-{status.st_size}"
    response = Response(status=304, mimetype="image/jpeg")
    if version not in request.if_none_match:
        image = read_rgb(path, at_least=_LONGEST_SIDE)
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=92)
        response = Response(encoded.getvalue(), mimetype="image/jpeg")
    response.set_etag(version)
    response.headers["Cache-Control"] = "private, no-cache"
    return response
