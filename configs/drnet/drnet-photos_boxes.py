# The model that ships with mmrel; see docs/default-model.md. tools/build_default_model.sh makes its data.
_base_ = "../small/drnet_boxes.py"

_shown_from = 0.4
_stands_on = ["ski on", "surf on", "skateboard on", "snowboard on", "jump on"]
_in_hand = ["hold", "carry", "talk on", "hit with", "cut with", "eat with", "drink from", "throw", "catch"]

model = dict(
    pair_filter=None,
    pairing=dict(merge_iou=0.6),
    relation_head=dict(
        type="PhotoHead",
        predicate_names=[],  # `--data` sets them.
        layout_predicates=["above", "at", "behind", "has", "in", "in front of", "next to", "on", "under", "wear"],
        ranking=dict(
            one_object=[  # Nobody rides two horses, though a horse may carry two.
                ["ride", "sit on", "lie on", "on", *_stands_on],
                ["look at"],
                ["talk on"],
                ["work on"],
                ["read"],
                ["eat"],
                ["drink from"],
                ["cut"],
                ["cut with", "eat with"],
                ["hit with"],
                ["throw", "catch", "hit", "kick"],
                ["next to"],
            ],
            # Nor do three people hold one phone.
            one_subject=[[*_in_hand, "has", "wear"], _stands_on, ["hit", "kick", "throw", "catch"], ["work on"]],
            alternatives=[
                ["sit on", "lie on"],
                ["hold", "hit", "kick"],
                ["throw", "catch", "hit", "kick"],
                ["cut with", "eat with"],
            ],
            sure_action=_shown_from,
        ),
        units=None,  # With certain classes they have no ends to refine.
        dropout=0.2,
        train_pairs=16,
        max_per_img=100,
        score_thr=_shown_from,
    ),
)
train_dataloader = dict(batch_size=32)
auto_scale_lr = dict(base_batch_size=32)
stages = dict(
    relation_head=dict(train_cfg=dict(max_epochs=6), optim_wrapper=dict(optimizer=dict(type="MuonAdamW", lr=1.5e-3)))
)
