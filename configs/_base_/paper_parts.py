# The parts of Relation Networks as published, for configs to pick from.
paper = dict(
    neck=dict(type="RelationNeck", zero_start=False),
    soft_nms=dict(_delete_=True, type="soft_nms", method="gaussian", sigma=0.6, min_score=1e-3),
    learned_nms=dict(type="LearnedNMS", candidate_thr=0.0, rescorer=dict(type="RankRescorer")),
    learned_nms_fpn=dict(
        type="LearnedNMS", candidate_thr=0.0, rescorer=dict(type="RankRescorer", num_candidates=150, class_thr=0.05)
    ),
    # On a frozen detector, for 6 epochs.
    frozen_stages=dict(
        detector=dict(),
        post_processor=dict(
            model=dict(post_processor=dict(rescorer=dict(initial_bias=0.0))),
            train_cfg=dict(max_epochs=6),
            param_scheduler=[dict(type="MultiStepLR", milestones=[4])],
            recipe_flip_prob=0.5,
            keep_if_worse=True,
        ),
    ),
)
