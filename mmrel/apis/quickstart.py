"""`mmrel quickstart`: all three parts, from data to pictures."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import mmrel.components  # noqa: F401
from mmrel.apis.prediction import predict
from mmrel.apis.training import test, train
from mmrel.datasets.generated import SIZE, write_scenes
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.formats.folder import open_folder

_NUM_PICTURES = 8
# The generated scenes are small and easy, so they get a shorter schedule and fewer proposals than the configs have.
_QUICK_DETECTOR: dict = {
    "image_scale": (SIZE, SIZE),
    "model.backbone.frozen_stages": 4,
    "model.rpn_head.anchor_generator.ratios": [1.0],
    "model.roi_head.bbox_head.fc_out_channels": 128,
    "model.train_cfg.rpn_proposal": dict(nms_pre=100, max_per_img=48),
    "model.test_cfg.rpn": dict(nms_pre=100, max_per_img=48),
    "stages.detector.optim_wrapper.optimizer.lr": 1.5e-3,
    "stages.detector.train_cfg.max_epochs": 3,
    "stages.post_processor.train_cfg.max_epochs": 3,
    "stages.post_processor.zooms": [(1, 1)],
}
_QUICK_RELATIONS: dict = {
    "model.pairing.score_thr": 0.2,
    "stages.pair_filter.train_cfg.max_epochs": 1,
    "stages.relation_head.train_cfg.max_epochs": 6,
    "stages.relation_head.optim_wrapper.optimizer.lr": 2e-3,
}


@dataclass
class QuickstartResult:
    """`metrics` has a row for each model."""

    metrics: dict[str, dict]
    model: Path
    pictures: Path


def quickstart(data: str | Path | None = None, work_dir: str | Path | None = None) -> QuickstartResult:
    """Train relation necks with learned NMS, and DR-Net on top if the data has relations. Then score and draw.

    Args:
        data: by default, generated scenes.
        work_dir: by default a new folder in work_dirs/.
    """
    free = (Path("work_dirs", "quickstart" + (f"_{n}" if n > 1 else "")) for n in itertools.count(1))
    work_dir = Path(work_dir or next(folder for folder in free if not folder.exists()))
    generated = data is None
    if data is None:
        write_scenes(data := work_dir / "scenes")
    folder = open_folder(data)
    split = folder.test_split

    options = _QUICK_DETECTOR if generated else {}
    model = train("relation-rcnn_r18_small", data, work_dir / "relation-rcnn", options=options)
    suppression = "learned NMS" if open_checkpoint(model).model.get("post_processor") else "NMS (it won)"
    metrics = {f"Relation necks + {suppression}": test(model)}
    if folder.predicates:
        options = _QUICK_RELATIONS if generated else {}
        model = train("drnet_r18_small", data, work_dir / "drnet", detector=model, options=options)
        metrics |= {"DR-Net, detected boxes": test(model), "DR-Net, given boxes": test(model, task="predcls")}
    predict([str(scene.path) for scene in folder.split(split).scenes[:_NUM_PICTURES]], work_dir, model)
    return QuickstartResult(metrics, model, work_dir / "pictures")
