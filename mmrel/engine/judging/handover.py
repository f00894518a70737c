"""Puts the NMS that beat learned NMS into a model's config."""

import copy
from typing import Any

from mmengine.config import ConfigDict

from mmrel.engine.configs import box_test_cfg
from mmrel.engine.judging.comparison import NMS_SWEEP, OWN, SOFT_NMS_SWEEP, rivals_max_per_img, rivals_min_score


def model_with_rival(model: ConfigDict, rival: str, score_shift: float, detector: Any) -> ConfigDict:
    """`model` without its learned NMS, predicting what the table's row `rival` was scored on.

    Args:
        score_shift: that row's.
        detector: the module that was built from `model`, and compared.
    """
    result = copy.deepcopy(model)
    result.update(post_processor=None, trains="detector", applies_nms=True)  # A DETR would ignore `nms`.
    if rival == OWN:
        return result
    result.test_cfg = result.get("test_cfg") or {}
    test_cfg = box_test_cfg(result)
    test_cfg["nms"] = dict((NMS_SWEEP | SOFT_NMS_SWEEP)[rival])
    test_cfg["max_per_img"] = rivals_max_per_img(detector)
    test_cfg["score_shift"] = score_shift
    if rivals_min_score(detector) < detector.source.own_min_score:
        test_cfg["score_thr"] = rivals_min_score(detector)
    return result
