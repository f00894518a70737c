from mmrel.models.post_processors.learned_nms import LearnedNMS
