_base_ = "../../small/relation-rcnn_r18_small.py"
post_processor = dict(_delete_=True, type="LearnedNMS", candidate_thr=0.0)
model = dict(post_processor=dict(post_processor, rescorer=dict(type="RankRescorer", initial_bias=0.0)))
stages = dict(_delete_=True, detector=dict(), post_processor=dict(train_cfg=dict(max_epochs=6)))
keep_if_worse = True
