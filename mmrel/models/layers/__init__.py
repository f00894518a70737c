from mmrel.models.layers.linear import Linear
from mmrel.models.layers.relation_attention import RelationAttention, SinusoidalGeometry
