"""Learned NMS on its own, for a detector from any framework."""

from pathlib import Path

from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.errors import MMRelError
from mmrel.models import LearnedNMS


def load_learned_nms(checkpoint: str | Path, device: str = "cpu") -> LearnedNMS:
    """Call it with one image's `boxes, scores, labels`. Its `classes` has the names that the labels stand for."""
    trained = open_checkpoint(checkpoint)
    if not (settings := trained.model.get("post_processor")):
        raise MMRelError(f"{checkpoint}: holds no learned NMS. If it was trained for one, comparison.md says why.")
    weights = {
        k.removeprefix("post_processor."): v for k, v in trained.weights.items() if k.startswith("post_processor.")
    }
    features = weights.get("rescorer.appearance.weight")
    if features is not None and settings.get("rescorer", {}).get("type") == "RankRescorer":
        raise MMRelError(f"{checkpoint}: the paper's network needs its detector's features. Train with --candidates.")
    init_default_scope("mmdet")
    sizes = dict(in_channels=0 if features is None else features.shape[1], num_classes=len(trained.classes))
    module = MODELS.build(settings | sizes)
    module.load_state_dict(weights)
    module.classes = trained.classes
    return module.to(device).eval()
