"""A study's file: which configs to compare, and how."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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

    def narrowed(
        self, rows: Sequence[str] | None, seeds: Sequence[int] | None, metrics: Sequence[str] | None
    ) -> "Study":
        """With whichever of these are given in place of its own."""
        if unknown := [name for name in rows or () if name not in self.rows]:
            raise MMRelError(f"{self.name} has no row {unknown[0]!r}, only {', '.join(map(repr, self.rows))}.")
        return replace(
            self,
            rows={name: self.rows[name] for name in rows or self.rows},
            seeds=list(dict.fromkeys(seeds or self.seeds)),
            metrics=list(metrics or self.metrics),
        )


def load_study(name: str | Path) -> Study:
    path = find_study(name)
    cfg = load_config(path).to_dict()
    if not isinstance(cfg.get("rows"), dict) or not cfg["rows"]:
        raise MMRelError(f'{path}: a study needs rows = {{"name": "config.py", ...}}.')
    return Study(
        name=path.absolute().parent.name if path.stem == "study" else path.stem,
        rows={str(label): _row(entry, label, path) for label, entry in cfg["rows"].items()},
        seeds=list(cfg.get("seeds", (0, 1, 2))),
        metrics=list(cfg.get("metrics", BOX_METRICS)),
        options=cfg.get("options", {}),
        detector=_config_path(cfg["detector"], path) if cfg.get("detector") else None,
    )


def _row(entry: object, label: str, study: Path) -> Row:
    if isinstance(entry, str):
        return Row(config=_config_path(entry, study))
    if isinstance(entry, dict) and set(entry) == {"nms"}:
        return Row(nms=entry["nms"])
    if isinstance(entry, dict) and set(entry) - {"options"} == {"config"}:
        return Row(config=_config_path(entry["config"], study), options=entry.get("options", {}))
    raise MMRelError(f"{study}: row {label!r} must be a config, dict(config=..., options=...) or dict(nms=...).")


def _config_path(config: str, study: Path) -> Path:
    """A file beside the study's, or else any config."""
    beside = study.parent / config
    return beside if beside.is_file() else find_config(config)
