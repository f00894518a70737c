"""The NMS that wins the table must be the one that the handed-over model applies, in every family of detector."""

import pytest
import torch
from mmdet.registry import MODELS

from mmrel.engine.checkpoints.trained_model import without_parts
from mmrel.engine.configs import as_relation_detector, box_test_cfg
from mmrel.engine.judging.comparison import NMS_SWEEP, OWN, SOFT_NMS_SWEEP, _methods, rivals_min_score
from mmrel.engine.judging.handover import model_with_rival
from tests.helpers import mmdet_model_config, sample_of

DETECTORS = {  # With thresholds that leave an untrained one some hundred candidates.
    "faster_rcnn/faster-rcnn_r18_fpn_8xb8-amp-lsj-200e_coco.py": dict(score_thr=0.25),
    "retinanet/retinanet_r18_fpn_1x_coco.py": dict(score_thr=0, nms_pre=60),
    "yolox/yolox_nano_8xb8-300e_coco.py": dict(score_thr=0),
    "detr/detr_r18_8xb2-500e_coco.py": {},
}


@pytest.mark.parametrize("path", DETECTORS)
@torch.no_grad()
def test_the_model_predicts_the_boxes_of_its_row(path, tmp_path):
    config = as_relation_detector(mmdet_model_config(path, tmp_path))
    config.post_processor = dict(type="LearnedNMS")
    box_test_cfg(config).update(DETECTORS[path])
    if "rpn" in config.test_cfg:
        config.test_cfg.rpn.max_per_img = 60
    compared = MODELS.build(config).eval()
    inputs, samples = torch.randn(1, 3, 96, 96), [sample_of([])]
    candidates = compared.candidates(compared.extract_maps(inputs, samples), samples, rivals_min_score(compared))
    methods, score_lists = _methods(compared, NMS_SWEEP | SOFT_NMS_SWEEP), set()

    for rival in (OWN, "NMS 0.3", "Soft-NMS, Gaussian 0.5"):
        handed_over = MODELS.build(model_with_rival(config, rival, -1.0, compared)).eval()
        handed_over.load_state_dict(without_parts(compared.state_dict(), "post_processor"))
        found = handed_over.predict(inputs, [sample_of([])])[0].pred_instances
        row = methods[rival](candidates, samples[0])
        expected = row.scores if rival == OWN else (row.scores.logit() - 1).sigmoid()
        torch.testing.assert_close(found.scores, expected, rtol=1e-3, atol=1e-6)
        score_lists.add(tuple(row.scores.tolist()))
    assert len(score_lists) == 3
