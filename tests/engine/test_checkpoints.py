import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config
from mmengine.logging import HistoryBuffer

from mmrel.apis import SceneGraphInferencer, test
from mmrel.compat.checkpoint_io import load_file
from mmrel.compat.old_torch import HAS_SAFE_GLOBALS
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.checkpoints.literals import dump_literals, parse_literals
from mmrel.errors import MMRelError

TEXT = st.text() | st.sampled_from(["{{ fileDirname }}", "{{$HOME:x}}", "{{_base_.x}}", "'\\\n"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=20,
)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def changed(drnet, path, change):
    checkpoint = torch.load(drnet / "final.pth", weights_only=True)
    cfg = parse_literals(checkpoint["meta"]["cfg"])
    checkpoint["meta"]["cfg"] = change(cfg, checkpoint) or dump_literals(cfg)
    torch.save(checkpoint, path)
    return path


@given(value=VALUES)
def test_stored_configs_read_the_same_in_mmrel_and_in_mmengine(value):
    text = dump_literals(dict(value=value))
    assert parse_literals(text) == dict(value=value)
    assert Config.fromstring(text, ".py").to_dict() == dict(value=value)


@pytest.mark.skipif(not HAS_SAFE_GLOBALS, reason="opening mmengine's checkpoints safely takes torch 2.6")
def test_mmengines_own_checkpoints_open(drnet):
    trained = open_checkpoint(drnet / "detector" / "epoch_1.pth")
    assert (trained.classes, trained.model.base) == (["disc", "square", "triangle"], "FasterRCNN")


@pytest.mark.skipif(not HAS_SAFE_GLOBALS, reason="opening mmengine's checkpoints safely takes torch 2.6")
def test_history_buffers_and_arrays_load(tmp_path):
    torch.save(dict(loss=HistoryBuffer([1.0, 3.0], [1, 1]), score=np.float32(0.5)), tmp_path / "a.pth")
    loaded = load_file(str(tmp_path / "a.pth"))
    assert (loaded["loss"].mean(), loaded["score"]) == (2, 0.5)


def test_pickled_code_does_not_run(tmp_path):
    marker = str(tmp_path / "ran")
    for payload in (Call(os.mkdir, marker), Call(getattr, HistoryBuffer, "__init__")):
        torch.save(dict(meta=payload), tmp_path / "a.pth")
        with pytest.raises(MMRelError, match="safely"):
            load_file(str(tmp_path / "a.pth"))
    assert not os.path.exists(marker)


def test_config_text_does_not_run(drnet, tmp_path):
    marker = tmp_path / "ran"
    path = changed(drnet, tmp_path / "a.pth", lambda cfg, _: f"x = open({str(marker)!r}, 'w')\n" + dump_literals(cfg))
    with pytest.raises(MMRelError, match="without running it"):
        SceneGraphInferencer(weights=path)
    assert not marker.exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda cfg, _: cfg["model"]["test_cfg"]["rcnn"]["nms"].update(type="print('ran')"),
        lambda cfg, _: cfg["model"]["neck"].update(type="os.system"),
        lambda cfg, _: cfg["model"].update(base="this"),
        lambda cfg, _: cfg["test_dataloader"]["dataset"]["pipeline"].insert(1, dict(type="this")),
    ],
)
def test_types_must_be_registered_components(drnet, tmp_path, change):
    with pytest.raises(MMRelError, match="not a registered component"):
        open_checkpoint(changed(drnet, tmp_path / "a.pth", change))


def test_a_stored_config_imports_nothing_and_writes_nowhere(drnet, tmp_path):
    def change(cfg, _):
        cfg.update(custom_imports=dict(imports=["no_such_module"]), work_dir=str(tmp_path / "chosen"))
        cfg["visualizer"]["save_dir"] = str(tmp_path / "chosen")
        cfg["model"]["_scope_"] = "no_such_scope"

    assert test(changed(drnet, tmp_path / "a.pth", change)) == test(drnet / "final.pth")
    assert not (tmp_path / "chosen").exists()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda cfg, _: cfg["model"]["pair_filter"].update(channels=7), "size mismatch for pair_filter"),
        (lambda cfg, _: cfg["model"].update(pair_filter=None), "has pair_filter"),
        (lambda _, file: file["state_dict"].__delitem__("rpn_head.rpn_cls.bias"), "lacks rpn_head.rpn_cls.bias"),
        (lambda _, file: file["meta"].update(mmrel_format=2), "newer mmrel"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_an_error(drnet, tmp_path, change, message):
    with pytest.raises(MMRelError, match=message):
        SceneGraphInferencer(weights=changed(drnet, tmp_path / "a.pth", change))


def test_a_registered_component_that_evaluates_its_argument_is_refused(drnet, tmp_path):
    def change(cfg, _):
        cfg["model"]["rpn_head"]["bbox_coder"] = dict(type="CameraMotionCompensation", warp_mode="print('ran')")

    with pytest.raises(MMRelError, match="can run or fetch"):
        open_checkpoint(changed(drnet, tmp_path / "a.pth", change))


def test_class_names_that_a_checkpoint_lacks_come_from_its_config(drnet, tmp_path):
    def change(_, checkpoint):
        del checkpoint["meta"]["dataset_meta"]

    trained = open_checkpoint(changed(drnet, tmp_path / "a.pth", change))
    assert trained.classes == ["disc", "square", "triangle"]
    assert trained.predicates == open_checkpoint(drnet / "final.pth").predicates


def test_bare_weights_take_the_classes_of_the_config_that_is_given(tmp_path):
    torch.save({"backbone.conv1.weight": torch.zeros(1)}, tmp_path / "bare.pth")
    cfg = Config.fromstring("_base_ = 'mmdet::retinanet/retinanet_r18_fpn_1x_coco.py'", ".py")
    assert open_checkpoint(tmp_path / "bare.pth", cfg).classes[::79] == ["person", "toothbrush"]
    cfg.model.bbox_head.num_classes = 2
    with pytest.raises(MMRelError, match="neither it nor its config names the classes"):
        open_checkpoint(tmp_path / "bare.pth", cfg)
    cfg.test_dataloader.dataset.metainfo = dict(classes=("cat", "dog"))
    assert open_checkpoint(tmp_path / "bare.pth", cfg).classes == ["cat", "dog"]


def test_a_given_config_keeps_its_image_scale(drnet):
    pipeline = open_checkpoint(drnet / "final.pth", "drnet_r18_small").pipeline
    assert [step["scale"] for step in pipeline if step["type"] == "Resize"] == [(640, 640)]
