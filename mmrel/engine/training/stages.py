"""Resolves the config of one training stage."""

import copy
import sys

from mmengine.config import Config, ConfigDict

from mmrel.datasets.flip_settings import set_flips
from mmrel.engine.checkpoints.hub import with_backbone_settings
from mmrel.engine.checkpoints.trained_model import TrainedModel
from mmrel.engine.configs import (
    NO_VALIDATION,
    RELATION_STAGES,
    as_list,
    as_relation_detector,
    pipeline_for,
    replaced,
    with_data,
    with_image_scale,
    with_label_counts,
    with_options,
    with_pipelines,
    with_task,
)
from mmrel.engine.training.head_config import with_new_head
from mmrel.errors import MMRelError
from mmrel.formats.folder import open_folder
from mmrel.models.detectors import PARTS, STAGES

# These say how one run was started, and a checkpoint does not keep them.
_RUN_KEYS = (
    "work_dir",
    "resume",
    "resume_from",
    "load_from",
    "launcher",
    "device",
    "detector",
    "detector_config",
    "stage",
    "cache_dir",
)
_RUN_KEYS_OF_MODEL = ("amp",)


def stages_of(cfg: Config) -> list[str]:
    """The config's stages in order: those it lists in `stages`, less parts that it has switched off."""
    listed = cfg.get("stages") or {"detector": {}}
    if unknown := listed.keys() - STAGES:
        raise MMRelError(f"The config has a stage {unknown.pop()!r}. Stages are {', '.join(STAGES)}.")

    def has_part(stage: str) -> bool:
        in_own_settings = (listed[stage] or {}).get("model", {}).get(stage) or {}
        return stage == "detector" or bool(cfg.model.get(stage)) or "type" in in_own_settings

    return [stage for stage in STAGES if stage in listed and has_part(stage)]


def untrained_parts(stage: str) -> tuple[str, ...]:
    """The part that `stage` trains, and those after it. A RoI head is not among them: it starts as the detector's."""
    return tuple(part for part in PARTS if STAGES.index(part) >= STAGES.index(stage))


def stage_config(run: Config, stage: str, frozen: TrainedModel | None, options: dict) -> Config:
    """A config that mmengine's runner can train as it stands.

    Args:
        run: the config of all stages.
        frozen: the model that `stage` builds on.
        options: `--cfg-options`, which overrule the stage's own settings.
    """
    own_settings = (run.get("stages") or {}).get(stage) or {}
    overruling = {key: value for key, value in options.items() if not key.startswith("stages")}

    cfg = run if frozen is None else _on_frozen_model(run, stage, frozen)
    cfg = with_options(cfg, own_settings)
    cfg = with_options(cfg, overruling)
    cfg = _for_one_stage(cfg, stage, stages_of(run))
    cfg = replaced(cfg, model=with_backbone_settings(cfg.model))
    cfg = with_image_scale(cfg)
    cfg = _with_validation(cfg, stage)
    classes = None
    if cfg.get("data"):
        classes, predicates = _label_names(cfg.data, stage, frozen)
        cfg = replaced(cfg, model=with_label_counts(cfg.model, classes, predicates))
        cfg = with_data(cfg, classes, predicates, needs_val=_chooses_on_validation(cfg, stage))
    cfg = _with_flips(cfg, classes)
    return with_task(cfg, "val")


def config_to_store(cfg: Config) -> Config:
    """What a stage's final.pth and config.py keep of its config."""
    settings = {key: value for key, value in cfg.to_dict().items() if key not in _RUN_KEYS}
    settings["model"] = {key: value for key, value in settings["model"].items() if key not in _RUN_KEYS_OF_MODEL}
    return Config(settings)


def _on_frozen_model(run: Config, stage: str, frozen: TrainedModel) -> Config:
    """The frozen model and its view of the images, with the config's own part on top."""
    left_out = (*untrained_parts(stage), "simulated_detector")
    model = {key: value for key, value in frozen.model.items() if key not in left_out}
    if stage == "roi_head":
        model = with_new_head(model, run.model.roi_head, frozen.source)
    model |= {key: run.model[key] for key in ("pairing", "simulated_detector", "amp") if key in run.model}
    if stage in PARTS and stage in run.model:
        model[stage] = run.model[stage]
    cfg = replaced(run, model=model, image_scale=None)
    if frozen.learned_nms_rejected and stage in RELATION_STAGES:
        cfg = replaced(cfg, learned_nms_rejected=True)
    pipeline = pipeline_for(model, frozen.pipeline)
    train_pipeline = training_pipeline(pipeline, with_relations=stage in RELATION_STAGES)
    return with_pipelines(cfg, train=train_pipeline, val=pipeline, test=pipeline)


def training_pipeline(test_pipeline: list[dict], with_relations: bool) -> list[dict]:
    """For learning from a frozen detector: the images as it sees them at test time."""
    load_image, *others = test_pipeline
    transforms = [step for step in others if step["type"] not in ("LoadAnnotations", "PackDetInputs")]
    load_boxes = dict(type="LoadAnnotations", with_bbox=True)
    if with_relations:
        return [load_image, load_boxes, dict(type="LoadRelations"), *transforms, dict(type="PackRelationInputs")]
    return [load_image, load_boxes, *transforms, dict(type="PackDetInputs")]


def _for_one_stage(cfg: Config, stage: str, stages: list[str]) -> Config:
    """Without the later stages, and complete enough for mmdet's own tools to run it."""
    imports = ["mmrel.components", *as_list((cfg.get("custom_imports") or {}).get("imports"))]
    return replaced(
        cfg,
        model=_stage_model(cfg.model, stage, stages),
        stages={stage: {}},
        runner_type="Experiment",
        custom_imports=dict(imports=list(dict.fromkeys(imports))),
        # A batch without boxes or pairs leaves some layers unused.
        find_unused_parameters=cfg.get("find_unused_parameters", True),
    )


def _stage_model(model: ConfigDict, stage: str, stages: list[str]) -> dict:
    later_parts = set(untrained_parts(stage)) - {stage}
    if "post_processor" not in stages:  # Without a stage of its own, it is trained with the detector.
        later_parts.discard("post_processor")
    kept = {key: value for key, value in as_relation_detector(model).items() if key not in later_parts}
    return kept | dict(trains=stage)


def _with_validation(cfg: Config, stage: str) -> Config:
    if stage == "pair_filter":  # It changes no prediction until there is a head.
        return replaced(cfg, **NO_VALIDATION)
    if stage == "post_processor":  # It is validated once, at the end, beside its rivals.
        if not cfg.get("val_dataloader"):
            raise MMRelError("Learned NMS is compared with NMS on validation images, so it needs a val_dataloader.")
        return with_options(cfg, {"train_cfg.val_begin": sys.maxsize})
    if cfg.get("keep_best"):
        metric = "F1" if stage == "relation_head" else "coco/bbox_mAP"
        return with_options(cfg, {"default_hooks.checkpoint": dict(save_best=metric, rule="greater")})
    return cfg


def _chooses_on_validation(cfg: Config, stage: str) -> bool:
    return stage == "post_processor" or bool(cfg.get("keep_best") or cfg.get("compare_heads"))


def _label_names(data: str, stage: str, frozen: TrainedModel | None) -> tuple[list[str], list[str]]:
    """The stage's classes and predicates."""
    folder = open_folder(data)
    classes = frozen.classes if frozen else folder.classes
    return classes, folder.predicates if stage in RELATION_STAGES else []


def _with_flips(cfg: Config, classes: list[str] | None) -> Config:
    result = copy.deepcopy(cfg)
    set_flips(result, classes)
    return result
