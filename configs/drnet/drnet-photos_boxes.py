# The model that ships with mmrel. It returns a few distinct triplets, and expects classes that it has not seen.
_base_ = "../small/drnet_boxes.py"

model = dict(
    pair_filter=None,
    # VRD annotates few of the true relations, so true ones score low too.
    relation_head=dict(unknown_share=0.15, rare_boost=0.25, distinct=3, max_per_img=6, score_thr=0.12),
)
