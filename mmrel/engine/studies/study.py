"""A study's file: which configs to compare, and how."""

from dataclasses import dataclass, field
from pathlib import Path

from mmrel.engine.configs import load_config
from mmrel.errors import MMRelError
from mmrel.packaged_configs import find_config, find_study
from mmrel.tables import BOX_METRICS


@dataclass
class Row:
    """A `config` to train, with dotted `options`, or else mmcv's `nms` settings to try on the study's detector."""

    config: Path | None = None
    options: dict = field(default_factory=dict)
    nms: dict | None = None


@dataclass
class Study:
    """
    Attributes:
        options: dotted keys for every row.
        detector: the config of a detector that is trained once, and frozen under every row.
    """

    name: str
    rows: dict[str, Row]
    seeds: list[int]
    metrics: list[str]
    options: dict
    detector: Path | None


def load_study(name: str | Path) -> Study:
    path = find_study(name)
    cfg = load_config(path).to_dict()
    if not isinstance(cfg.get("rows"), dict) or not cfg["rows"]:
        raise MMRelError(f'{path}: a study needs rows = {{"name": "config.py", ...}}.')

    def located(config: str) -> Path:
        return path.parent / config if (path.parent / config).is_file() else find_config(config)

    def row(label: str, entry: object) -> Row:
        entry = dict(config=entry) if isinstance(entry, str) else entry
        if not isinstance(entry, dict) or set(entry) not in ({"config"}, {"config", "options"}, {"nms"}):
            raise MMRelError(f"{path}: row {label!r} must be a config, dict(config=..., options=...) or dict(nms=...).")
        return Row(nms=entry["nms"]) if "nms" in entry else Row(located(entry["config"]), entry.get("options", {}))

    return Study(
        path.absolute().parent.name if path.stem == "study" else path.stem,
        {str(label): row(label, entry) for label, entry in cfg["rows"].items()},
        list(cfg.get("seeds", (0, 1, 2))),
        list(cfg.get("metrics", BOX_METRICS)),
        cfg.get("options", {}),
        located(cfg["detector"]) if cfg.get("detector") else None,
    )
