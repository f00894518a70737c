"""Makes the config of one training stage."""

import copy
import sys

from mmengine.config import Config, ConfigDict

from mmrel.engine.checkpoints.files import TrainedModel
from mmrel.engine.configs import (
    frozen_pipeline,
    innermost_dataset,
    set_data,
    set_image_scale,
    set_label_counts,
    set_task,
    wrapped,
)
from mmrel.errors import MMRelError
from mmrel.formats.folder import open_folder
from mmrel.models.detectors import STAGES

RELATION_STAGES = ("pair_filter", "relation_head")


def stages_of(cfg: Config) -> list[str]:
    """The config's stages in order: those it lists in `stages`, less parts that it has switched off."""
    listed = cfg.get("stages") or {"detector": {}}
    if unknown := listed.keys() - {*STAGES, "_delete_"}:  # mmengine leaves that key where the base had no stages.
        raise MMRelError(f"The config has a stage {unknown.pop()!r}. Stages are {', '.join(STAGES)}.")
    return [stage for stage in STAGES if stage in listed and (stage == "detector" or cfg.model.get(stage))]


def untrained_parts(stage: str) -> tuple[str, ...]:
    """The part that `stage` trains, and those after it."""
    return STAGES[STAGES.index(stage) :]


def stage_config(base: Config, stage: str, earlier: TrainedModel | None, options: dict) -> Config:
    """A config that mmengine's runner can train as it stands.

    Args:
        earlier: the frozen model that `stage` builds on.
        options: `--cfg-options`, which overrule the stage's own settings.
    """
    cfg = copy.deepcopy(base)
    stages = stages_of(cfg)
    settings = (cfg.pop("stages", None) or {}).get(stage) or {}
    if earlier is not None:
        _build_on(cfg, stage, earlier)
    cfg.merge_from_dict(settings)
    cfg.merge_from_dict({key: value for key, value in options.items() if not key.startswith("stages")})
    cfg.model = wrapped(cfg.model)
    cfg.model.trains = stage
    for part in untrained_parts(stage)[1:]:
        if part in stages or part in RELATION_STAGES or stage != "detector":
            cfg.model.pop(part, None)
    set_image_scale(cfg)
    imports = (cfg.get("custom_imports") or {}).get("imports", [])
    imports = [imports] if isinstance(imports, str) else imports
    cfg.custom_imports = dict(imports=list(dict.fromkeys(["mmrel.components", *imports])))
    cfg.runner_type, cfg.stages = "Experiment", {stage: {}}

    if stage == "post_processor":  # It is validated once, at the end, beside its rivals.
        if not cfg.get("val_dataloader"):
            raise MMRelError("Learned NMS is compared with NMS on validation images, so it needs a val_dataloader.")
        cfg.train_cfg.val_begin = sys.maxsize
    if cfg.get("data"):
        folder = open_folder(cfg.data)
        classes = earlier.classes if earlier else folder.classes
        predicates = folder.predicates if stage in RELATION_STAGES else []
        set_label_counts(cfg.model, classes, predicates)
        set_data(cfg, classes, predicates, needs_val=stage == "post_processor")
    if stage == "pair_filter":  # It changes no prediction until there is a head.
        cfg.val_dataloader = cfg.val_evaluator = cfg.val_cfg = None
    set_task(cfg, "val")
    cfg.setdefault("find_unused_parameters", True)  # A batch without boxes or pairs leaves some layers unused.
    return cfg


def _build_on(cfg: Config, stage: str, earlier: TrainedModel) -> None:
    own, cfg.model = cfg.model, ConfigDict(copy.deepcopy(earlier.model))
    for part in untrained_parts(stage):
        cfg.model.pop(part, None)
    cfg.model.update({key: own[key] for key in (stage, "pairing", "amp") if key in own})
    cfg.pop("image_scale", None)
    flip_prob = 0 if cfg.get("candidates") else cfg.get("flip_prob", 0.5)
    pipeline = frozen_pipeline(earlier.pipeline, stage in RELATION_STAGES, flip_prob)
    innermost_dataset(cfg.train_dataloader).pipeline = pipeline
    for loader in ("val_dataloader", "test_dataloader"):
        if cfg.get(loader):
            innermost_dataset(cfg[loader]).pipeline = copy.deepcopy(earlier.pipeline)
