"""Where mmrel's own configs are."""

import difflib
from pathlib import Path

from mmrel.errors import MMRelError

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds the configs inside the package, a checkout beside it.
CONFIG_ROOT = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_STUDY = "study.py"


def packaged_configs() -> dict[str, Path]:
    """Every config that can be trained, by name."""
    paths = [path for path in sorted(CONFIG_ROOT.rglob("*.py")) if path.name != _STUDY]
    return {path.stem: path for path in paths if not path.relative_to(CONFIG_ROOT).parts[0].startswith("_")}


def find_config(name: str | Path) -> Path:
    """`name` as a file, as a path below the packaged configs, or as a packaged config's name."""
    known = packaged_configs()
    for path in (Path(name), CONFIG_ROOT / name, known.get(str(name).removesuffix(".py"))):
        if path is not None and path.is_file():
            return path
    close = difflib.get_close_matches(Path(name).stem, known, n=5, cutoff=0.4)
    hint = f"Did you mean {', '.join(close)}?" if close else f"The packaged configs are in {CONFIG_ROOT}."
    raise MMRelError(f"{name}: no such config file or packaged config. {hint}")


def packaged_studies() -> dict[str, Path]:
    return {path.parent.name: path for path in sorted(CONFIG_ROOT.rglob(_STUDY))}


def find_study(name: str | Path) -> Path:
    """`name` as a file, as a folder that holds a study.py, or as a packaged study's name."""
    for path in (Path(name), Path(name, _STUDY), packaged_studies().get(str(name))):
        if path is not None and path.is_file():
            return path
    raise MMRelError(f"{name}: no such study file. The packaged studies are {', '.join(packaged_studies())}.")
