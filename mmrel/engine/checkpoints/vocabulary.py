"""Matches names to those that a model was trained on."""

import re
from collections.abc import Mapping, Sequence

_SYNONYMS = (
    "airplane, aeroplane, plane, aircraft",
    "ball, sports ball",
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
    "suitcase, luggage",
    "table, dining table",
    "trash can, garbage can, waste container, bin",
    "truck, lorry",
    "tv, television, tv monitor, monitor, computer monitor",
)
_KINDS = {  # What may stand in for a name, but not the reverse.
    "bag": "backpack, handbag, purse",
    "ball": "football, soccer ball, tennis ball, basketball",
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
    by_name = {name: index for index, name in enumerate(known)}
    by_key = {_key(name): index for index, name in enumerate(known)}
    indices = []
    for name in names:
        matches = [by_key[key] for key in _stand_ins(name) if key in by_key]
        indices.append(by_name.get(name, matches[0] if matches else len(known)))
    return indices


def renamed(names: Sequence[str], name_map: Mapping[str, str]) -> list[str]:
    """`names`, with those that are keys of `name_map` replaced. Case and spacing do not matter."""
    by_key = {_key(name): other for name, other in name_map.items() if _key(name)}
    return [name_map.get(name, by_key.get(_key(name), name)) for name in names]


def _stand_ins(name: str) -> list[str]:
    """The keys of the names that may take the place of `name`, the closest first."""
    key = _key(name)
    if not key:
        return []
    other_number = key.removesuffix("s") if key.endswith("s") else f"{key}s"
    forms = [key, other_number]
    kinds = [kind for kind, members in _KINDS.items() if set(forms) & set(_keys(members))]
    groups = [_keys(group) for group in _SYNONYMS if set(forms + kinds) & set(_keys(group))]
    return forms + kinds + [synonym for group in groups for synonym in group]


def spatial_predicates(predicates: Sequence[str]) -> list[int]:
    """Those that can hold between things of any class. If none has a name known here, all."""
    spatial = [index for index, name in enumerate(predicates) if _key(name) in _keys(_SPATIAL)]
    return spatial or list(range(len(predicates)))
