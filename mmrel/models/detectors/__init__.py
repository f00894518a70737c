from mmrel.models.detectors.relation_detector import PARTS, STAGES, RelationDetector
