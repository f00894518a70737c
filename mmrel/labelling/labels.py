"""One image's labels, as the page, the store and the history pass them to each other."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, StringConstraints, model_validator

from mmrel.formats.annotations import Scene
from mmrel.limits import MAX_BOXES

DECIMALS = 2  # Of a pixel. The page rounds alike, so a box that nobody moved compares equal.


def _rounded(corners: tuple[float, ...]) -> tuple[float, ...]:
    x1, y1, x2, y2 = (round(value, DECIMALS) + 0.0 for value in corners)  # Adding 0.0 turns -0.0 into 0.0.
    if x2 < x1 or y2 < y1:
        raise ValueError("a box's corners must be x1, y1, x2, y2")
    return x1, y1, x2, y2


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Corners = Annotated[tuple[FiniteFloat, ...], Field(min_length=4, max_length=4), AfterValidator(_rounded)]


def _check_row(text: str) -> str:
    if not isinstance(json.loads(text), dict):
        raise ValueError("a row must be a JSON object")
    return text


Row = Annotated[str, AfterValidator(_check_row)]
"""The file's row for a box or triplet, with all the fields that are not edited. It travels with its label, so undoing a
deletion brings those back. It is text, because JavaScript would round large ids."""


class Shape(BaseModel, frozen=True):
    """A class at a place. Unlike an id, this means the same to every tab and every model."""

    name: Name
    corners: Corners


class Statement(BaseModel, frozen=True):
    """A triplet between shapes."""

    subject: Shape
    predicate: Name
    object: Shape


class Rejected(BaseModel):
    """What is not to be suggested again."""

    boxes: list[Shape] = []
    triplets: list[Statement] = []


class Box(BaseModel):
    key: str
    name: Name
    corners: Corners
    crowd: bool = False
    row: Row = "{}"

    @property
    def shape(self) -> Shape:
        return Shape.model_construct(name=self.name, corners=self.corners)


class Triplet(BaseModel):
    """`subject` and `object` are the keys of boxes."""

    key: str
    subject: str
    predicate: Name
    object: str
    row: Row = "{}"


class Labels(BaseModel):
    boxes: list[Box] = Field(default=[], max_length=MAX_BOXES)
    triplets: list[Triplet] = []
    rejected: Rejected = Rejected()
    done: bool = False

    @model_validator(mode="after")
    def _check_keys(self) -> "Labels":
        keys = {box.key for box in self.boxes}
        if len(keys) < len(self.boxes):
            raise ValueError("two boxes have one key")
        if any(triplet.subject not in keys or triplet.object not in keys for triplet in self.triplets):
            raise ValueError("a triplet points to a box that is not there")
        return self

    @classmethod
    def of_scene(cls, scene: Scene, classes: list[str], predicates: list[str]) -> "Labels":
        columns = zip(scene.boxes.tolist(), scene.labels.tolist(), scene.crowd.tolist())
        boxes = [
            Box(key=f"box{i}", name=classes[label], corners=corners, crowd=crowd)
            for i, (corners, label, crowd) in enumerate(columns)
        ]
        triplets = [
            Triplet(key=f"triplet{i}", subject=f"box{subject}", predicate=predicates[predicate], object=f"box{target}")
            for i, (subject, predicate, target) in enumerate(scene.relations.tolist())
        ]
        return cls(boxes=boxes, triplets=triplets)

    def shapes(self) -> list[Shape]:
        """One for each of `boxes`."""
        return [box.shape for box in self.boxes]

    def statements(self) -> list[Statement]:
        """One for each of `triplets`."""
        shapes = {box.key: box.shape for box in self.boxes}
        return [
            Statement.model_construct(subject=shapes[one.subject], predicate=one.predicate, object=shapes[one.object])
            for one in self.triplets
        ]

    def fingerprint(self) -> str:
        """Equal for labels that say the same, whatever their keys and rows."""
        places = {box.key: i for i, box in enumerate(self.boxes)}
        boxes = [(box.name, box.corners) for box in self.boxes]
        triplets = [(places[one.subject], one.predicate, places[one.object]) for one in self.triplets]
        content = json.dumps([boxes, triplets, self.rejected.model_dump(), self.done])
        return hashlib.sha256(content.encode()).hexdigest()

    def respelled(self, classes: "Spelling", predicates: "Spelling") -> "Labels":
        boxes = [box.model_copy(update=dict(name=classes.of(box.name))) for box in self.boxes]
        triplets = [one.model_copy(update=dict(predicate=predicates.of(one.predicate))) for one in self.triplets]
        return self.model_copy(update=dict(boxes=boxes, triplets=triplets))


class Spelling:
    """Makes "Hold" the known "hold". Names that a data set itself tells apart by case stay apart."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = dict.fromkeys(known)
        self._by_folded = {self._folded(name): name for name in reversed(self._known)}  # The first one wins.

    def of(self, name: str) -> str:
        """A new name is known from here on."""
        return name if name in self._known else self._by_folded.setdefault(self._folded(name), name)

    @staticmethod
    def _folded(name: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
