from mmrel.models.candidates.base import Adapter
from mmrel.models.candidates.families import adapter_for
