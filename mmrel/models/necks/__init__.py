from mmrel.models.necks.base import AdditiveNeck
from mmrel.models.necks.dense_neck import DenseRelationNeck, ImageExtents
from mmrel.models.necks.relation_neck import RelationNeck
from mmrel.models.necks.residual_neck import ResidualNeck
from mmrel.models.necks.single_scale import SingleScaleNeck, SingleScaleRPNHead
