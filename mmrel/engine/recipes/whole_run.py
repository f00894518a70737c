"""A config.py that both describes the finished model and repeats the run that made it."""

from mmengine.config import Config

from mmrel.engine.configs import dotted, replaced, with_options
from mmrel.engine.training.stages import config_to_store


def whole_run_config(recipe: Config, options: dict, last_stage: Config) -> Config:
    """
    Args:
        recipe: the config of all stages, with `options` merged in.
        options: dotted keys, which overruled the stages' own settings.
        last_stage: the config that final.pth stores. `init_detector` reads its model and its test pipeline.
    """
    cfg = replaced(config_to_store(recipe), model=last_stage.model, test_dataloader=last_stage.test_dataloader)
    cfg = replaced(cfg, data=last_stage.data, load_from=recipe.get("load_from"))
    in_stages = {
        f"stages.{stage}.{key}": options[key]
        for stage, settings in recipe.stages.items()
        for key in dotted(settings).keys() & options.keys()
    }
    in_stages["model.amp"] = recipe.model.amp
    if last_stage.get("learned_nms_rejected"):  # The model has the winner now, so the stages keep what was trained.
        original = dict(test_cfg=dict(recipe.model.test_cfg, _delete_=True), applies_nms=False)
        in_stages["stages.detector.model"] = original
        in_stages["stages.post_processor.model"] = dict(post_processor=dict(recipe.model.post_processor, _delete_=True))
    return with_options(cfg, in_stages)
