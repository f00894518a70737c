"""Matches names to those that a model was trained on."""

import re
from collections.abc import Sequence

_SYNONYMS = (
    "airplane, aeroplane, plane, aircraft",
    "bicycle, bike",
    "car, automobile",
    "couch, sofa",
    "fire hydrant, hydrant",
    "glasses, eyeglasses, eye glasses, spectacles",
    "motorcycle, motorbike",
    "mouse, computer mouse",
    "keyboard, computer keyboard",
    "pants, trousers",
    "person, people, human, pedestrian",
    "phone, cell phone, mobile phone, smartphone, telephone",
    "plant, potted plant, houseplant",
    "refrigerator, fridge",
    "table, dining table",
    "trash can, garbage can, waste container, bin",
    "truck, lorry",
    "tv, television, tv monitor, monitor, computer monitor",
)
_KINDS = {  # What may stand in for a name, but not the reverse.
    "bag": "backpack, handbag, purse",
    "ball": "sports ball, football, soccer ball, tennis ball, basketball",
    "car": "taxi, suv",
    "cup": "mug, coffee cup, wine glass",
    "hat": "cap",
    "person": "man, men, woman, women, boy, girl, child, kid, lady, guy, rider, player, skier",
    "shoe": "sneaker, boot",
    "table": "coffee table, kitchen table",
}
_SPATIAL = (  # Not "behind" or "in front of": depth does not show in the boxes of unknown things.
    "above, below, beneath, beside, in, inside, left of, near, next to, on, on the left of, on the right of, "
    "on the top of, on top of, over, overlaps, right of, under"
)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _keys(names: str) -> list[str]:
    return [_key(name) for name in names.split(",")]


def match_names(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's index in `known`, or `len(known)`. Case, spacing and a plural's s do not matter.

    A part of a name is never enough: a hot dog is no dog.
    """
    exact, places = {name: i for i, name in enumerate(known)}, {_key(name): i for i, name in enumerate(known)}

    def place(name: str) -> int:
        wanted = [key := _key(name), key.removesuffix("s") if key.endswith("s") else f"{key}s"]
        wanted += [kind for kind, members in _KINDS.items() if set(wanted) & set(_keys(members))]
        wanted += [other for group in map(_keys, _SYNONYMS) if set(wanted) & set(group) for other in group]
        return exact.get(name, next((places[one] for one in wanted if one in places and key), len(known)))

    return [place(name) for name in names]


def spatial_predicates(predicates: Sequence[str]) -> list[int]:
    """Those that can hold between things of any class. If none has a name known here, all."""
    return [i for i, name in enumerate(predicates) if _key(name) in _keys(_SPATIAL)] or list(range(len(predicates)))
