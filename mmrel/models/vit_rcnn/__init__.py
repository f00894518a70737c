"""The detector that `mmrel train` picks: a frozen ViT says what is there, and a thin CNN where exactly."""

from mmrel.models.vit_rcnn.class_means import ClassMeans
from mmrel.models.vit_rcnn.detector import ViTRCNN, ViTRCNNSource
from mmrel.models.vit_rcnn.dinov2 import FrozenDINOv2
from mmrel.models.vit_rcnn.neck import PixelTokenNeck
from mmrel.models.vit_rcnn.roi_head import QualityRoIHead
from mmrel.models.vit_rcnn.two_part_head import TwoPartBBoxHead, TwoPartRoIExtractor
