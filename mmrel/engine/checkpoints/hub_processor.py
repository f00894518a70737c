"""Turns one of transformers' image processors into mmdet's pipeline and data preprocessor."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmrel.errors import MMRelError
from mmrel.models.hugging_face.families import Family
from mmrel.models.hugging_face.files import PROCESSOR_FILE, read_settings
from mmrel.models.hugging_face.settings import import_transformers, reporting

_META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")


class Preprocessing(NamedTuple):
    """`input_size` is the height and width of every image that the network is given, if they are all the same."""

    pipeline: list[dict]
    data_preprocessor: dict
    input_size: tuple[int, int] | None


def read_preprocessing(source: str, family: Family) -> Preprocessing:
    """The processor itself is built only to fill in its defaults and to read its older spellings."""
    saved = read_settings(source, PROCESSOR_FILE)
    where = f"{source}, {PROCESSOR_FILE}"
    with reporting(where):
        processor = getattr(import_transformers(), family.processor).from_dict(saved)
        pipeline = [
            dict(type="LoadImageFromFile"),
            _resize_step(processor, family, where),
            dict(type="PackDetInputs", meta_keys=_META_KEYS),
        ]
        return Preprocessing(pipeline, _data_preprocessor(processor), _input_size(processor))


def _resize_step(processor: Any, family: Family, where: str) -> dict:
    if not processor.do_resize:
        return dict(type="Resize", scale_factor=1.0)  # It still records the factor that the boxes are scaled back by.
    size = processor.size
    method = dict(
        interpolation=Image.Resampling(processor.resample).name.lower(),
        backend="pillow" if family.antialias else "cv2",
    )
    if size.shortest_edge and size.longest_edge:
        limits = (size.longest_edge, size.shortest_edge)
        if family.side_multiple > 1:
            return dict(type="ResizeToMultiple", scale=limits, multiple=family.side_multiple, **method)
        return dict(type="Resize", scale=limits, keep_ratio=True, **method)
    if size.max_height and size.max_height == size.max_width:
        return dict(type="Resize", scale=(size.max_width, size.max_height), keep_ratio=True, **method)
    if size.height and size.width:
        return dict(type="Resize", scale=(size.width, size.height), keep_ratio=False, **method)
    raise MMRelError(
        f"{where}: has the size {dict(size)}. Give it a height and a width, a shortest_edge and a longest_edge, or a "
        "max_height and the same max_width."
    )


def _input_size(processor: Any) -> tuple[int, int] | None:
    if processor.do_pad and processor.pad_size is not None:
        return processor.pad_size.height, processor.pad_size.width
    if processor.do_resize and processor.size.height:
        return processor.size.height, processor.size.width
    return None


def _data_preprocessor(processor: Any) -> dict:
    """transformers computes (pixel × factor − mean) / std, and mmdet (pixel − mean) / std."""
    factor = processor.rescale_factor if processor.do_rescale else 1
    mean = np.broadcast_to(processor.image_mean if processor.do_normalize else 0.0, 3) / factor
    std = np.broadcast_to(processor.image_std if processor.do_normalize else 1.0, 3) / factor
    return dict(type="DetDataPreprocessor", mean=mean.tolist(), std=std.tolist(), bgr_to_rgb=True)
