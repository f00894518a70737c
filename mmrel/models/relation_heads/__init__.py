from mmrel.models.relation_heads.appearance import UnionCrop, UnionPool
from mmrel.models.relation_heads.base import BaseRelationHead, PairLogits
from mmrel.models.relation_heads.context import ObjectContext
from mmrel.models.relation_heads.drnet_head import DRNetHead
from mmrel.models.relation_heads.frequency_head import FrequencyHead
from mmrel.models.relation_heads.motifs_head import MotifsHead
from mmrel.models.relation_heads.pair_filter import PairFilter
from mmrel.models.relation_heads.photo_head import PhotoHead
from mmrel.models.relation_heads.pixels import BoxClassifier, PixelCue
from mmrel.models.relation_heads.relater import Relater
from mmrel.models.relation_heads.spatial import BoxLayout, DualMasks
from mmrel.models.relation_heads.transformer_head import TransformerHead
