from mmrel.models.necks.relation_neck import RelationNeck
