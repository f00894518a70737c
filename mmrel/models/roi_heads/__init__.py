from mmrel.models.roi_heads.relation_roi_head import RelationRoIHead
from mmrel.models.roi_heads.roi_extractor import FastRoIExtractor
