from mmrel.structures.detections import Detections
from mmrel.structures.pairs import ImageBatch, Pairs
from mmrel.structures.relations import instances_of, relation_data, scene_of
