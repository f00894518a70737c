"""Short hashes, by which a run's inputs are recognised wherever they lie."""

import hashlib
import json
from pathlib import Path

from mmrel.formats.annotations import Annotations
from mmrel.formats.coco import coco_document


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:10]


def annotations_digest(annotations: Annotations) -> str:
    return digest(coco_document(annotations, with_scores=False))


def file_digest(source: str | Path) -> str:
    """Of the file's content. A URL or a name from the model zoo stands for itself."""
    path = Path(source).expanduser()
    return hashlib.sha256(path.read_bytes()).hexdigest()[:10] if path.is_file() else digest(source)
