import json

import pytest
import torch

from mmrel.apis import SceneGraphInferencer, explain, train
from mmrel.cli.main import main
from mmrel.errors import MMRelError
from tests import formulas
from tests.helpers import TINY


@pytest.mark.parametrize("rescorer", ["NeighbourRescorer", "RankRescorer"])
def test_the_explanation_is_of_the_models_own_detections(scenes, tmp_path, rescorer):
    options = TINY | {"keep_if_worse": True, "model.post_processor.rescorer.type": rescorer}
    options["model.roi_head.neck.geometry"] = "OverlapGeometry"  # Where its heads look is known from the start.
    final, image = (
        train("relation-rcnn_r18_small", scenes, tmp_path, options=options),
        scenes / "images" / "val_0000.png",
    )
    result = explain(image, final, detection=2, top=99)
    (expected,) = SceneGraphInferencer(final, show_progress=False)(str(image))["predictions"]
    torch.testing.assert_close([one.box for one in result.detections], expected["bboxes"], rtol=0, atol=0.02)
    assert list(result.attention) == ["roi_head.neck.stages.0.0", "roi_head.neck.stages.1.0"]
    for heads in result.attention.values():
        assert [sum(one.weight for one in head) for head in heads.values()] == pytest.approx([1] * 9, abs=1e-4)
        nearest = heads["head 7"][0]  # This head starts on the object's own proposal, which has hardly moved yet.
        assert formulas.iou(nearest.box, result.detections[2].box) > 0.5
    assert result.suppressions and all(one.by != one.of for one in result.suppressions)

    if rescorer == "NeighbourRescorer":
        main(["explain", str(image), "--model", str(final), "--out", str(out := tmp_path / "why"), "--detection", "2"])
        assert len(list(out.glob("*.png"))) == 4 and json.loads((out / "explanation.json").read_text())["chosen"] == 2
        with pytest.raises(MMRelError, match="no detection holds the point -5, 0"):
            explain(image, final, at=(-5, 0))


def test_a_dense_neck_is_explained_by_its_cells(scenes, tmp_path):
    options = {"image_scale": (64, 64), "train_cfg.max_epochs": 1, "model.backbone.init_cfg": None}
    final = train("dense-neck", scenes, tmp_path, options=options | {"model.test_cfg.score_thr": 0})
    ((name, heads),) = explain(scenes / "images" / "val_0000.png", final).attention.items()
    assert name == "neck.1.relations.0" and [one.label for one in heads["all heads"]] == ["cell"] * 5


def test_a_plain_detector_has_nothing_to_explain(drnet, scenes):
    with pytest.raises(MMRelError, match="neither a relation neck nor learned NMS"):
        explain(scenes / "images" / "val_0000.png", drnet / "final.pth")
