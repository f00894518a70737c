"""From a `TrainedModel` to a module with its weights."""

import copy
from collections import OrderedDict

from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope
from torch import nn

from mmrel.engine.checkpoints.trained_model import TrainedModel
from mmrel.errors import MMRelError

SPARE_WEIGHTS = ("ema_", "data_preprocessor.")  # Checkpoints may hold these, and no model needs them.


def inference_config(trained: TrainedModel) -> Config:
    """The three things that mmdet's inference code reads from a config: model, pipeline and visualiser."""
    settings = dict(
        model=trained.model | dict(trains="detector"),
        test_dataloader=dict(dataset=dict(pipeline=trained.pipeline)),
        visualizer=dict(type="SceneGraphVisualizer", name="visualizer"),
    )
    return Config(copy.deepcopy(settings))


def build_model(trained: TrainedModel, cfg: Config | None = None) -> nn.Module:
    """With its weights, ready to predict.

    Args:
        cfg: its `inference_config`, if the caller has changed that.
    """
    cfg = cfg or inference_config(trained)
    init_default_scope("mmdet")
    model = MODELS.build(cfg.model)
    load_weights(model, trained.weights, trained.source)
    model.cfg = cfg
    model.dataset_meta = dict(classes=trained.classes, predicates=trained.predicates, palette="random")
    return model.eval()


def load_weights(model: nn.Module, stored: dict, source: str, fresh: tuple[str, ...] = ()) -> None:
    """Load every weight, except those of the parts named in `fresh`. Anything that does not fit is an error."""
    skipped = tuple(f"{part}." for part in fresh)
    weights = {name: value for name, value in stored.items() if not name.startswith(skipped)}
    missing, unexpected = load_subset(model, weights, stored, source)
    missing = [name for name in missing if not name.startswith(skipped)]
    unexpected = [name for name in unexpected if not name.startswith(SPARE_WEIGHTS)]
    if missing:
        raise MMRelError(f"{source}: does not fit the config: it lacks {missing[0]}.")
    if unexpected:
        raise MMRelError(
            f"{source}: does not fit the config: it has {unexpected[0]}, for which the model has no place."
        )


def load_subset(model: nn.Module, weights: dict, stored: dict, source: str) -> tuple[list[str], list[str]]:
    """Load `weights`, which were taken from `stored`. Returns the names that they lack, and those without a place."""
    weights = OrderedDict(weights)
    weights._metadata = getattr(stored, "_metadata", {})  # type: ignore[attr-defined]  # Each module's version.
    try:
        return model.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise MMRelError(f"{source}: does not fit the config: {str(error).splitlines()[1].strip()}") from error
