"""The mmdet visualiser, which `DetInferencer` and the training hooks draw with."""

import mmcv
import numpy as np
from mmdet.registry import VISUALIZERS
from mmdet.structures import DetDataSample
from mmdet.visualization import DetLocalVisualizer
from mmengine.dist import master_only

from mmrel.evaluation.protocols import SCORE_THR
from mmrel.structures import scene_of
from mmrel.visualization.drawing import draw_scene
from mmrel.visualization.fonts import fit_fonts


@VISUALIZERS.register_module()
class SceneGraphVisualizer(DetLocalVisualizer):
    """Draws boxes, relations and the graph, with the truth to the left of the prediction. Masks are left to mmdet."""

    @master_only
    def get_image(self) -> np.ndarray:
        """mmdet names masks through matplotlib, whose own font lacks most scripts."""
        fit_fonts(self.fig_save)
        return super().get_image()

    @master_only
    def add_datasample(
        self,
        name: str,
        image: np.ndarray,
        data_sample: DetDataSample | None = None,
        draw_gt: bool = True,
        draw_pred: bool = True,
        show: bool = False,
        wait_time: float = 0,
        out_file: str | None = None,
        pred_score_thr: float = SCORE_THR,
        step: int = 0,
    ) -> None:
        if data_sample is None or "masks" in data_sample.get("pred_instances", ()):
            arguments = draw_gt, draw_pred, show, wait_time, out_file, pred_score_thr, step
            return super().add_datasample(name, image, data_sample, *arguments)
        scenes = []
        if draw_gt and ("truth" in data_sample or "bboxes" in data_sample.get("gt_instances", ())):
            scenes.append(data_sample.get("truth") or scene_of(data_sample, "gt"))
        if draw_pred and "pred_instances" in data_sample:
            scenes.append(scene_of(data_sample).confident(pred_score_thr))
        names = self.dataset_meta["classes"], self.dataset_meta.get("predicates", ())
        image = image.clip(0, 255).astype(np.uint8)
        panels = [draw_scene(image, scene, *names) for scene in scenes] or [image]
        lacking = [((0, max(map(len, panels)) - len(panel)), (0, 0), (0, 0)) for panel in panels]
        drawn = np.hstack([np.pad(panel, rows, constant_values=255) for panel, rows in zip(panels, lacking)])
        self.set_image(drawn)
        if show:
            self.show(drawn, win_name=name, wait_time=wait_time)
        if out_file is None:
            self.add_image(name, drawn, step)
        else:
            mmcv.imwrite(drawn[..., ::-1], out_file)
