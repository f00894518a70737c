# Neural Motifs and the Transformer head for boxes and classes alone, about as wide as DR-Net is there.
narrow = dict(
    spatial=dict(type="BoxLayout", out_channels=128),
    channels=128,
    embedding_channels=128,
    union_channels=256,
    chunk_size=4096,
)
baselines = dict(
    motifs=dict(narrow, type="MotifsHead"),
    transformer=dict(narrow, type="TransformerHead", object_layers=2, edge_layers=1, num_heads=4),
)
