from mmrel.models.detectors.relation_detector import STAGES, RelationDetector
