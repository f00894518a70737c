"""The config of a trained detector whose RoI head is to be trained again."""

from collections.abc import Mapping

from mmengine.config import Config, ConfigDict

from mmrel.engine.configs import with_options
from mmrel.errors import MMRelError

_MOST_PROPOSALS = 300  # The paper's. Attention costs the square of their number.
_WITH_A_NECK = dict(StandardRoIHead="RelationRoIHead", CascadeRoIHead="RelationCascadeRoIHead")
_TAKE_A_NECK = (*_WITH_A_NECK.values(), "GlobalFeatureRoIHead", "QualityRoIHead")


def with_new_head(model: Mapping, changes: Mapping, source: str) -> ConfigDict:
    """`model` with a RoI head that can have a neck, and with the config's `changes` to that head.

    Args:
        source: the detector's checkpoint, for messages.
    """
    own_type = (model.get("roi_head") or {}).get("type")
    if own_type is None or not model.get("rpn_head"):
        raise MMRelError(
            f"{source}: is a {model['base']}, and a relation neck goes into a two-stage detector's RoI head. "
            "For one-stage detectors there is DenseRelationNeck."
        )
    new_type = _WITH_A_NECK.get(own_type, own_type)
    names_a_class = "type" in changes or "type" in changes.get("bbox_head", {})
    if new_type not in _TAKE_A_NECK or (names_a_class and new_type != "RelationRoIHead"):
        raise MMRelError(f"{source}: its {own_type} cannot become the head of this config. A Faster R-CNN's can.")

    cfg = Config(dict(model=model))
    num_proposals = min(cfg.model.test_cfg.rpn.max_per_img, _MOST_PROPOSALS)
    cfg = with_options(cfg, {"model.test_cfg.rpn.max_per_img": num_proposals})
    cfg.model.roi_head.type = new_type
    cfg.model.roi_head.pop("neck", None)  # The config's replaces it.
    return with_options(cfg, {"model.roi_head": changes}).model
