"""Loads an image as `mmrel predict` does."""

from pathlib import Path

import numpy as np
from mmcv.transforms import LoadImageFromFile

from mmrel.formats.images import read_image


class LoadUprightImage(LoadImageFromFile):
    """OpenCV follows EXIF only in some formats and versions, and shows what lies hidden under transparency."""

    def transform(self, results: dict) -> dict:
        image = read_image(Path(results["img_path"]))
        image = image.astype(np.float32) if self.to_float32 else image
        return results | dict(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])


def use_upright_loading(transforms: list) -> None:
    """In place of mmcv's loader, wherever a pipeline asks that for an ordinary colour image."""
    for i, step in enumerate(transforms):
        if type(step) is LoadImageFromFile and step.color_type == "color":
            transforms[i] = LoadUprightImage(step.to_float32)
