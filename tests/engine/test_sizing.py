from dataclasses import replace

import pytest
from mmengine.config import ConfigDict

from mmrel.engine.checkpoints.sizing import at_size
from mmrel.engine.checkpoints.trained_model import given_boxes_model
from mmrel.errors import MMRelError

ON_BOXES = given_boxes_model("boxes.pth", ["a"])


def resizing_to(scale, **model):
    return replace(ON_BOXES, model=ConfigDict(model), pipeline=[dict(type="Resize", scale=scale, keep_ratio=True)])


def test_the_size_is_the_shorter_limit_and_the_longer_keeps_its_proportion():
    trained = resizing_to((1333, 800))
    assert at_size(trained, 480).pipeline[0]["scale"] == (800, 480)
    assert trained.pipeline[0]["scale"] == (1333, 800) and at_size(trained, None) is trained


def test_a_vit_sees_fewer_patches_of_a_smaller_image():
    assert at_size(resizing_to((448, 448), num_patches=32), 224).model.num_patches == 16


@pytest.mark.parametrize("trained", [ON_BOXES, resizing_to((640, 640), input_size=(640, 640))])
def test_a_model_without_a_free_size_refuses(trained):
    with pytest.raises(MMRelError, match="no image size"):
        at_size(trained, 480)
