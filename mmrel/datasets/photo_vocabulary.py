"""How VRD's names become those of the shipped model, which has COCO's classes and V-COCO's actions."""

# Where things are, and what they have on. Each stands for several of VRD's near-synonyms.
LAYOUT_PREDICATES = {
    "above": "above, over, cover",
    "at": "at",
    "behind": "behind, stand behind, sit behind, park behind",
    "has": "has, with, contain, use",
    "in": "in, inside",
    "in front of": "in the front of",
    "next to": (
        "next to, near, beside, by, adjacent to, on the left of, on the right of, stand next to, sit next to, "
        "park next, walk next to, walk beside, sleep next to"
    ),
    "on": "on, on the top of, stand on, sit on, ride, lying on, sleep on, rest on, park on, drive on, skate on",
    "under": "under, below, beneath, stand under, sit under",
    "wear": "wear",
}
# V-COCO's actions that VRD has too. VRD's other predicates have under 60 rows each, and are left out.
SHARED_ACTIONS = {
    "hold": "hold",
    "carry": "carry",
    "ride": "ride, drive",
    "sit on": "sit on",
    "lie on": "lying on, sleep on",
    "look at": "look, watch",
    "talk on": "talk",
    "eat": "eat",
    "hit": "hit",
    "kick": "kick",
}
# VRD's names for COCO's classes.
SAME_CLASSES = {
    "ball": "sports ball",
    "bike": "bicycle",
    "hydrant": "fire hydrant",
    "luggage": "suitcase",
    "monitor": "tv",
    "phone": "cell phone",
    "plane": "airplane",
    "plant": "potted plant",
    "sofa": "couch",
    "table": "dining table",
}
# COCO's classes that are found in much the same places as one of VRD's. They have no other way to learn the layout.
SIMILAR_CLASSES = {
    "bag": "backpack, handbag",
    "ball": "frisbee, baseball glove, baseball bat, tennis racket",
    "bear": "teddy bear",
    "box": "book, toaster, microwave",
    "camera": "hair drier, toothbrush, remote",
    "can": "bottle, apple, orange, banana",
    "cat": "bird, teddy bear",
    "computer": "laptop, tv",
    "cone": "parking meter",
    "counter": "dining table",
    "cup": "wine glass",
    "desk": "dining table",
    "elephant": "cow",
    "giraffe": "zebra",
    "horse": "cow, sheep, zebra",
    "hydrant": "parking meter",
    "mouse": "remote, scissors",
    "oven": "microwave",
    "paper": "book, fork, knife, spoon",
    "phone": "remote",
    "pizza": "cake, sandwich, hot dog, donut",
    "plate": "cake, sandwich, hot dog, donut, broccoli, carrot, banana, apple, orange",
    "pot": "vase, bowl",
    "stove": "oven",
    "traffic light": "stop sign",
    "trash can": "toilet",
    "van": "car, truck",
}


def predicates_for(vrd_predicate: str) -> list[str]:
    """The shipped model's predicates that a row of VRD implies: "ride" is an action, and also means "on"."""
    tables = LAYOUT_PREDICATES | SHARED_ACTIONS
    return [name for name, sources in tables.items() if vrd_predicate in sources.split(", ")]


def own_name(vrd_class: str) -> str:
    """COCO's name for the class, or VRD's if COCO does not have it."""
    return SAME_CLASSES.get(vrd_class, vrd_class)


def similar_classes(vrd_class: str) -> list[str]:
    return SIMILAR_CLASSES[vrd_class].split(", ") if vrd_class in SIMILAR_CLASSES else []
