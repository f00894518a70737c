import pytest
from mmdet.registry import MODELS

from mmrel.apis import predict, train
from mmrel.engine.configs import load_config
from tests.helpers import TINY


def test_the_r50_config_has_the_papers_modules():
    model = MODELS.build(load_config("relation-rcnn_r50_fpn_1x_coco").model)
    sizes = [sum(p.numel() for p in part.parameters()) for part in (model.roi_head.neck, model.post_processor)]
    assert sizes == [2 * 3_149_840, 544_789]


def test_the_papers_drnet_trains_and_gives_each_pair_one_distribution(drnet, scenes, tmp_path):
    crop = dict(size=32, backbone=dict(base_channels=4, init_cfg=None), backbone_channels=32)
    options = TINY | {"model.relation_head.appearance": crop}
    final = train("drnet-paper_r18_small", scenes, tmp_path, detector=drnet / "detector" / "final.pth", options=options)
    (scene,) = predict(
        [scenes / "images" / "val_0000.png"], tmp_path, final, boxes=scenes / "val.json", score_thr=0
    ).scenes
    assert len(scene.relations) and scene.relation_scores.sum() == pytest.approx(len(scene.relations) / 5)
