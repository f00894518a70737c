from mmrel.models.layers.geometry import OverlapGeometry, SinusoidalGeometry, UnaryGeometry
from mmrel.models.layers.linear import Linear
from mmrel.models.layers.relation_attention import RelationAttention
