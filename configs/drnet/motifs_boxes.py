# A narrow Neural Motifs on boxes and classes alone, with the schedule of drnet_boxes.
_base_ = "../small/drnet_boxes.py"

model = dict(
    relation_head=dict(
        _delete_=True,
        type="MotifsHead",
        spatial=dict(type="BoxLayout", out_channels=128),
        channels=128,
        embedding_channels=128,
        union_channels=256,
        train_pairs=32,
        chunk_size=4096,
    )
)
stages = dict(relation_head=dict(optim_wrapper=dict(optimizer=dict(lr=1e-3))))
