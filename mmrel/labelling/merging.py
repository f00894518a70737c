"""Joins the changes that two tabs or servers made to one image."""

from collections.abc import Hashable
from typing import TypeVar

from mmrel.labelling.labels import Labels, Rejected

_Item = TypeVar("_Item", bound=Hashable)


def merge(base: Labels, mine: Labels, theirs: Labels) -> Labels | None:
    """`theirs`, with what `mine` added to `base` and without what it removed. None if the two clash.

    Boxes are told apart by class and place, so moving one removes it and adds another. Two changes clash if both
    touch the same label, or if one removes a box that a triplet of the other needs.
    """
    boxes_clash = _both_removed(base.shapes(), mine.shapes(), theirs.shapes())
    triplets_clash = _both_removed(base.statements(), mine.statements(), theirs.statements())
    if boxes_clash or triplets_clash:
        return None

    # Where both have a label, theirs counts: it has the row that is on disk.
    boxes = dict(zip(mine.shapes(), mine.boxes)) | dict(zip(theirs.shapes(), theirs.boxes))
    triplets = dict(zip(mine.statements(), mine.triplets)) | dict(zip(theirs.statements(), theirs.triplets))
    shapes = _joined(base.shapes(), mine.shapes(), theirs.shapes())
    statements = _joined(base.statements(), mine.statements(), theirs.statements())
    keys = {shape: f"box{i}" for i, shape in enumerate(shapes)}
    if any(one.subject not in keys or one.object not in keys for one in statements):
        return None

    merged_triplets = []
    for i, one in enumerate(statements):
        new_keys = dict(key=f"triplet{i}", subject=keys[one.subject], object=keys[one.object])
        merged_triplets.append(triplets[one].model_copy(update=new_keys))
    return Labels(
        boxes=[boxes[shape].model_copy(update=dict(key=key)) for shape, key in keys.items()],
        triplets=merged_triplets,
        rejected=Rejected(
            boxes=_joined(base.rejected.boxes, mine.rejected.boxes, theirs.rejected.boxes),
            triplets=_joined(base.rejected.triplets, mine.rejected.triplets, theirs.rejected.triplets),
        ),
        done=theirs.done if mine.done == base.done else mine.done,
    )


def _both_removed(base: list[_Item], mine: list[_Item], theirs: list[_Item]) -> bool:
    return bool(set(base) - set(mine) - set(theirs))


def _joined(base: list[_Item], mine: list[_Item], theirs: list[_Item]) -> list[_Item]:
    removed = set(base) - set(mine)
    added = set(mine) - set(base) - set(theirs)
    return [item for item in theirs if item not in removed] + [item for item in mine if item in added]
