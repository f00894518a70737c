"""Stops a run at its start, and not at its validation, if the data cannot serve it."""

from mmengine.config import Config

from mmrel.datasets.scene_dataset import NO_DATA
from mmrel.engine.configs import RELATION_STAGES, innermost_dataset
from mmrel.errors import MMRelError
from mmrel.formats.folder import open_folder


def check_data(cfg: Config, stages: list[str]) -> list[str]:
    """Returns what was repaired or guessed in reading it, for the log."""
    if cfg.get("candidates") and (stages != ["post_processor"] or cfg.get("detector")):
        raise MMRelError("--candidates stands in for --detector, and only `mmrel train learned-nms` takes it.")
    dataset = innermost_dataset(cfg.train_dataloader)
    if not cfg.get("data"):
        if dataset.get("type") == "SceneDataset":
            raise MMRelError(NO_DATA)
        return []

    folder = open_folder(cfg.data)
    for name in folder.splits:  # A wrong row raises.
        folder.split(name)
    split = dataset.get("split") or folder.train_split
    scenes = folder.split(split).scenes
    if not any(len(scene.boxes) for scene in scenes):
        raise MMRelError(f"{folder.root}: the {split} split has no boxes to learn from.")
    if set(stages) & set(RELATION_STAGES) and not any(len(scene.relations) for scene in scenes):
        raise MMRelError(
            f"{folder.root}: the {split} split has no relations, which DR-Net learns from. Add `rel_categories` "
            "and `rel_annotations` to a COCO file, or train relation-rcnn_r18_small for boxes alone."
        )
    learns_masks = "detector" in stages and (cfg.model.get("roi_head") or {}).get("mask_head")
    if learns_masks and not any(scene.masks for scene in scenes):
        raise MMRelError(
            f"{folder.root}: the {split} split has no masks, which this model learns from. Add `segmentation` to a "
            "COCO file, or train a model for boxes alone."
        )
    return folder.notes()
