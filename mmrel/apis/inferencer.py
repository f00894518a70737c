"""mmdet's `DetInferencer`, with triplets."""

from collections.abc import Callable, Sequence
from pathlib import Path

import mmengine
from mmdet.apis import DetInferencer
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from torch import nn

from mmrel.engine.checkpoints.attaching import open_model
from mmrel.engine.checkpoints.building import build_model, inference_config
from mmrel.engine.checkpoints.sizing import at_size
from mmrel.engine.devices import choose_device
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.formats.images import read_image


class SceneGraphInferencer(DetInferencer):
    """Each prediction gains `triplets`, and each picture their arrows.

    Unlike `DetInferencer(weights=...)`, this runs no code from the checkpoint.

    Args:
        model: a config of your own to use in place of the stored one.
        weights: a checkpoint, or a name from mmdet's zoo. By default the relation model that ships with mmrel.
        detector, detector_config: what finds the boxes for a model that sees only boxes. By default DETR.
        classes: those of the boxes that such a model will be given, in place of a detector.
        triplet_thr: triplets that score less are left out of `triplets`; `pred_relations` has them all. By default
            the model's own threshold if it has one, else 0.3.
        amp: compute in 16 bits where the device can.
        size: the limit on an image's shorter side, in place of the model's own.
    """

    def __init__(
        self,
        model: str | Path | Config | None = None,
        weights: str | Path | None = None,
        device: str | None = None,
        triplet_thr: float | None = None,
        amp: bool = False,
        show_progress: bool = True,
        *,
        detector: str | Path | None = None,
        detector_config: str | Path | None = None,
        classes: Sequence[str] | None = None,
        size: int | None = None,
    ) -> None:
        if weights is None and model is not None:  # So that SceneGraphInferencer("final.pth") works too.
            model, weights = None, str(model)
        device = str(choose_device(device))
        self._trained = at_size(open_model(weights, model, detector, detector_config, classes), size)
        cfg = inference_config(self._trained)
        head = cfg.model.get("relation_head") or {}
        own_thr = head.get("score_thr") or head.get("triplet_thr") or SCORE_THR
        self.triplet_thr = own_thr if triplet_thr is None else triplet_thr
        head["score_thr"] = 0.0
        cfg.model.amp = amp
        super().__init__(cfg, device=device, show_progress=show_progress)

    def _init_model(self, cfg: Config, weights: None, device: str = "cpu") -> nn.Module:
        trained = self._trained
        del self._trained  # Or its copy of the weights would stay in memory.
        return build_model(trained, cfg).to(device)

    def _init_pipeline(self, cfg: Config) -> Callable:
        steps = cfg.test_dataloader.dataset.pipeline
        if steps[0]["type"] == "LoadNoImage":  # It takes the image's size from the step before it.
            steps.insert(0, dict(type="LoadImageFromFile"))
        pipeline = super()._init_pipeline(cfg)

        def load(image: object) -> dict:
            if not (isinstance(image, str) and Path(image).is_file()):
                return pipeline(image)
            packed = pipeline(read_image(Path(image)))
            packed["data_samples"].set_metainfo(dict(img_path=image))
            return packed

        return load

    def _init_collate(self, cfg: Config) -> Callable:
        """What mmengine falls back to, after a warning about its own registry."""
        return pseudo_collate

    def pred2dict(self, data_sample: DetDataSample, pred_out_dir: str = "") -> dict:
        """`subject` and `object` index the boxes, and `text` is the triplet in words."""
        result, names = super().pred2dict(data_sample), self.model.dataset_meta
        if "pred_relations" in data_sample:
            relations = data_sample.pred_relations[data_sample.pred_relations.scores >= self.triplet_thr]
            classes = [names["classes"][label] for label in result["labels"]]
            columns = (relations[key].tolist() for key in ("subjects", "labels", "objects", "scores"))
            result["triplets"] = [
                dict(
                    subject=s, predicate=p, object=o, score=score, text=(classes[s], names["predicates"][p], classes[o])
                )
                for s, p, o, score in zip(*columns)
            ]
        if pred_out_dir:
            stem = Path(data_sample.get("img_path") or str(self.num_predicted_imgs)).stem
            mmengine.dump(result, Path(pred_out_dir, "preds", f"{stem}.json"))
            self.num_predicted_imgs += 1
        return result
