"""Translates what mmdet's tools/train.py writes into a config for its flags."""

from pathlib import Path

from mmengine.config import Config

from mmrel.engine.configs import dotted, load_config, replaced, with_options


def with_mmdet_flags(cfg: Config) -> Config:
    """`cfg` with `--resume PATH` and `--amp` as mmrel's own commands state them."""
    if cfg.get("resume") and cfg.get("load_from"):
        cfg = replaced(cfg, resume_from=cfg.load_from, load_from=None)
    wrapper = cfg.get("optim_wrapper") or {}
    # That wrapper refuses the CPU, and its autocast would round boxes to several pixels.
    if wrapper.get("type") == "AmpOptimWrapper" and wrapper.get("loss_scale") == "dynamic":
        plain = {key: value for key, value in wrapper.items() if key not in ("loss_scale", "dtype", "use_fsdp")}
        cfg = replaced(cfg, optim_wrapper=plain | dict(type="OptimWrapper"))
        cfg = with_options(cfg, {"model.amp": True})
    return cfg


def options_against_stages(cfg: Config) -> dict:
    """The `--cfg-options` that a stage's own settings would overrule, were they left at the config's top level.

    mmdet has merged them in already, so they are found as the differences from the config's file.
    """
    if not (cfg.get("stages") and cfg.filename and Path(cfg.filename).is_file()):
        return {}
    in_file = dotted(load_config(cfg.filename).to_dict())
    set_by_stages = {key for settings in cfg.stages.values() if isinstance(settings, dict) for key in dotted(settings)}
    current = dotted(cfg.to_dict())
    return {key: value for key, value in current.items() if key in set_by_stages and in_file.get(key) != value}
