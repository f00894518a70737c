"""One of transformers' object detectors, as an mmdet detector.

Shapes: B images, Q queries, C classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh, scale_boxes
from mmengine.model import stack_batch
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.hugging_face.families import FAMILIES
from mmrel.models.hugging_face.settings import build_config, import_transformers, reporting
from mmrel.models.hugging_face.weights import apply_ties
from mmrel.models.substitution import StandIn, substituted

Shape = Sequence[int]  # Height and width.


class MapsWithBoxes(list[Tensor]):
    """A batch's feature maps. transformers' models run as a whole, so each image's `instances` come with them."""

    def __init__(self, maps: Sequence[Tensor], instances: list[InstanceData]) -> None:
        super().__init__(maps)
        self.instances = instances


class _OutputRecorder(StandIn):
    """Calls a layer, and adds the tensor or the tensors that it returns to `outputs`."""

    def __init__(self, inner: nn.Module, outputs: list[Tensor]) -> None:
        super().__init__(inner)
        self.outputs = outputs

    def forward(self, x: Any) -> Any:
        output = self.inner(x)
        self.outputs.extend([output] if isinstance(output, Tensor) else output)
        return output


@MODELS.register_module()
class HuggingFaceDetector(BaseDetector):
    """Built from literals alone, with random weights. `--detector hf://NAME` writes its config and loads the weights.

    Args:
        settings: the transformers config, with a `model_type` from `FAMILIES` and `num_labels`.
        backbone: its `backbone_config`, if it has one. It stands apart because mmdet's tools look for this key.
        class_ids: for each class, the network's label. By default, each of its labels is a class.
        num_classes: in place of the settings' `num_labels`, for a detector that is to learn other classes.
        input_size: the height and width that it was trained on, if it had only one. Smaller images are padded to it.
        ties: pairs of names that are one parameter, in place of those that transformers ties. Built from a config,
            D-FINE and others share one head among their decoder layers; their trained weights have one for each.
        test_cfg: has `max_per_img`, by default 100.
    """

    def __init__(
        self,
        settings: Mapping,
        backbone: Mapping | None = None,
        class_ids: Sequence[int] | None = None,
        num_classes: int | None = None,
        input_size: Shape | None = None,
        ties: Sequence[Sequence[str]] | None = None,
        test_cfg: Mapping | None = None,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(data_preprocessor=data_preprocessor, init_cfg=init_cfg)
        settings = dict(settings)
        if backbone:
            settings["backbone_config"] = backbone
        if num_classes is not None:
            settings["num_labels"] = num_classes
        if ties is not None:
            settings["tie_word_embeddings"] = False  # Despite its name, the switch for all of transformers' ties.
        config = build_config(settings, FAMILIES, what="HuggingFaceDetector")
        with reporting("HuggingFaceDetector"):
            self.network = import_transformers().MODEL_FOR_OBJECT_DETECTION_MAPPING[type(config)](config)
            apply_ties(self.network, ties or ())

        self.family = FAMILIES[config.model_type]
        # Constructors freeze much of a ResNet, and `from_pretrained` thaws it. This learns what a loaded model does.
        self.network.get_submodule(self.family.backbone_layer).requires_grad_(True)
        self.class_ids = list(range(config.num_labels) if class_ids is None else class_ids)
        self.input_size = input_size
        self.parts_in_16_bits = [f"network.{self.family.backbone_layer}"]
        self.test_cfg = dict(max_per_img=100) | dict(test_cfg or {})

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        """The feature maps, for a batch without padding."""
        maps, _ = self._run_network(self._padded(batch_inputs), _whole_shapes(batch_inputs))
        return maps

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList | None = None) -> tuple[Tensor, Tensor]:
        """The network's logits [B, Q, labels], and its boxes [B, Q, 4] as fractions: centre x, centre y, w, h."""
        shapes = image_shapes(batch_data_samples) if batch_data_samples else _whole_shapes(batch_inputs)
        output = self.network(**self._network_inputs(self._padded(batch_inputs), shapes))
        return output.logits, output.pred_boxes

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        """transformers' own, with its matching and its auxiliary losses."""
        pixels = self._padded(batch_inputs)
        shapes = image_shapes(batch_data_samples)
        class_ids = torch.tensor(self.class_ids, device=pixels.device)
        targets = []
        for sample, shape in zip(batch_data_samples, shapes):
            truth = sample.gt_instances
            fractions = truth.bboxes / self._box_scale(pixels, shape)
            targets.append(dict(class_labels=class_ids[truth.labels], boxes=bbox_xyxy_to_cxcywh(fractions)))
        output = self.network(**self._network_inputs(pixels, shapes), labels=targets)
        return dict(loss_detector=output.loss)

    def predict(self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True) -> SampleList:
        results = self.detect(batch_inputs, image_shapes(batch_data_samples)).instances
        if rescale:
            for result, sample in zip(results, batch_data_samples):
                result.bboxes = scale_boxes(result.bboxes, [1 / factor for factor in sample.scale_factor])
        return self.add_pred_to_datasample(batch_data_samples, results)

    def detect(self, inputs: Tensor, shapes: Sequence[Shape]) -> MapsWithBoxes:
        """The maps, and each image's best boxes in the pixels of `inputs`.

        Args:
            shapes: of each image, without its padding.
        """
        padding_would_count = not self.family.reads_mask and self.input_size is None
        if not padding_would_count:
            return self._detect_together(self._padded(inputs), shapes)
        singles = [
            self._detect_together(pixels[None, :, :height, :width], [(height, width)])
            for pixels, (height, width) in zip(inputs, shapes)
        ]
        maps = [stack_batch([one[0] for one in level]) for level in zip(*singles)]
        return MapsWithBoxes(maps, [single.instances[0] for single in singles])

    def _detect_together(self, pixels: Tensor, shapes: Sequence[Shape]) -> MapsWithBoxes:
        maps, output = self._run_network(pixels, shapes)
        instances = []
        for logits, fractions, shape in zip(output.logits, output.pred_boxes, shapes):
            scores, queries, labels = self._best_scores(logits)
            boxes = bbox_cxcywh_to_xyxy(fractions[queries]) * self._box_scale(pixels, shape)
            inside = torch.minimum(boxes.relu(), _corner_limits(shape, like=boxes))
            instances.append(InstanceData(bboxes=inside, scores=scores, labels=labels))
        return MapsWithBoxes(maps, instances)

    def _run_network(self, pixels: Tensor, shapes: Sequence[Shape]) -> tuple[list[Tensor], Any]:
        """The feature maps, and transformers' output with its `logits` and `pred_boxes`."""
        maps: list[Tensor] = []
        with substituted(self.network, self._map_recorders(maps)) as network:
            output = network(**self._network_inputs(pixels, shapes))
        if self.family.maps_are_tokens:
            maps = [self._patches_as_map(maps[0], pixels)]
        return maps, output

    def _map_recorders(self, maps: list[Tensor]) -> dict[str, nn.Module]:
        """Stand-ins for the layers that give the feature maps, which they add to `maps`."""
        name = self.family.map_layer
        layer = self.network.get_submodule(name)
        if isinstance(layer, nn.ModuleList):
            return {f"{name}.{level}": _OutputRecorder(one, maps) for level, one in enumerate(layer)}
        return {name: _OutputRecorder(layer, maps)}

    def _patches_as_map(self, tokens: Tensor, pixels: Tensor) -> Tensor:
        """From [B, 1 + rows × columns + Q, D] to [B, D, rows, columns]."""
        rows, columns = (side // self.network.config.patch_size for side in pixels.shape[2:])
        return tokens[:, 1 : 1 + rows * columns].mT.unflatten(2, (rows, columns))

    def _best_scores(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From one image's logits [Q, labels]: the best scores, and the query and the class of each."""
        limit = self.test_cfg["max_per_img"]
        if self.family.softmax:
            best_scores, best_classes = logits.softmax(dim=1)[:, self.class_ids].max(dim=1)  # [Q]
            scores, queries = best_scores.topk(min(limit, len(best_scores)))
            return scores, queries, best_classes[queries]
        all_scores = logits.sigmoid()[:, self.class_ids].flatten()  # [Q × C]
        scores, cells = all_scores.topk(min(limit, len(all_scores)))
        return scores, cells // len(self.class_ids), cells % len(self.class_ids)

    def _padded(self, inputs: Tensor) -> Tensor:
        if self.input_size is None:
            return inputs
        below = max(self.input_size[0] - inputs.shape[2], 0)
        right = max(self.input_size[1] - inputs.shape[3], 0)
        return F.pad(inputs, (0, right, 0, below))

    def _network_inputs(self, pixels: Tensor, shapes: Sequence[Shape]) -> dict[str, Tensor]:
        if not self.family.reads_mask:
            return dict(pixel_values=pixels)
        rows = torch.arange(pixels.shape[2], device=pixels.device)[:, None]
        columns = torch.arange(pixels.shape[3], device=pixels.device)
        in_image = torch.stack([(rows < height) & (columns < width) for height, width in shapes])  # [B, H, W]
        return dict(pixel_values=pixels, pixel_mask=in_image.long())

    def _box_scale(self, pixels: Tensor, shape: Shape) -> Tensor:
        """[4]: the network's boxes are fractions of this width, height, width and height.

        That is the image itself if the network knows where it ends. But a processor that pads every image to one size
        also scales the training boxes to that size.
        """
        is_of_image = self.family.reads_mask and self.input_size is None
        return _corner_limits(shape if is_of_image else pixels.shape[2:], like=pixels)


def image_shapes(samples: SampleList) -> list[Shape]:
    return [sample.img_shape[:2] for sample in samples]


def _whole_shapes(inputs: Tensor) -> list[Shape]:
    """For a batch without padding."""
    return [inputs.shape[2:]] * len(inputs)


def _corner_limits(shape: Shape, like: Tensor) -> Tensor:
    height, width = shape
    return like.new_tensor([width, height, width, height])
