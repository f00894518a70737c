"""`--size`: runs a trained model on smaller or larger images than it was made for."""

from dataclasses import replace

from mmengine.config import Config

from mmrel.engine.checkpoints.trained_model import TrainedModel
from mmrel.engine.configs.image_scale import own_scale, with_image_scale
from mmrel.errors import MMRelError

_LEAST_SIZE = 64  # One cell of the coarsest feature map.
_MOST_SIZE = 4096


def at_size(trained: TrainedModel, size: int | None) -> TrainedModel:
    """`trained` with `size` as the limit on an image's shorter side. The limit on the longer keeps its proportion."""
    if size is None:
        return trained
    if not _LEAST_SIZE <= size <= _MOST_SIZE:
        raise MMRelError(f"--size lies between {_LEAST_SIZE} and {_MOST_SIZE} pixels, not at {size}.")
    scale = own_scale(trained.pipeline)
    if scale is None or trained.model.get("input_size"):
        raise MMRelError(f"{trained.source}: has no image size that --size could change. Leave it out.")

    zoom = size / min(scale)
    settings = dict(
        model=trained.model,
        test_dataloader=dict(dataset=dict(pipeline=trained.pipeline)),
        image_scale=tuple(round(zoom * side) for side in scale),
    )
    cfg = with_image_scale(Config(settings))
    if "num_patches" in cfg.model:  # A ViT sees so many, whatever the image's size, and takes most of the time.
        cfg.model.num_patches = max(round(zoom * cfg.model.num_patches), 1)
    pipeline = [step.to_dict() for step in cfg.test_dataloader.dataset.pipeline]
    return replace(trained, model=cfg.model, pipeline=pipeline)
