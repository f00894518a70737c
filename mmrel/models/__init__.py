from mmrel.models.backbones import FoldedResNet
from mmrel.models.detectors import RelationDetector
from mmrel.models.hugging_face import HuggingFaceBackbone, HuggingFaceDetector
from mmrel.models.layers import RelationAttention
from mmrel.models.necks import AdditiveNeck, DenseRelationNeck, RelationNeck
from mmrel.models.post_processors import LearnedNMS
from mmrel.models.relation_heads import BaseRelationHead, DRNetHead, PairFilter, PairLogits
from mmrel.models.roi_heads import RelationRoIHead
from mmrel.models.sources import DetectionSource, PooledSource
from mmrel.models.vit_rcnn import ViTRCNN
