"""A model's guesses for an image. They are never stored: the page turns those that are accepted into labels."""

import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene
from mmrel.labelling.labels import DECIMALS, Box, Spelling

if TYPE_CHECKING:
    from mmrel.apis import SceneGraphs

_LEAST_SCORE = 0.05  # The slider's lower end. Most of a model's thousand triplets an image lie far below.
_REMEMBERED = 16  # Images' detections. The page asks again after each change of a box, and ahead for the next image.


class Suggester:
    """It loads the model in the background, since importing torch alone takes seconds.

    Args:
        model, choices: those of `SceneGraphs`.
    """

    def __init__(self, model: str | Path, **choices: Any) -> None:
        self._graphs: Future[SceneGraphs] = Future()
        self._one_at_a_time = threading.Lock()
        self._detected = lru_cache(_REMEMBERED)(self._detect)
        threading.Thread(target=self._load, args=(model, choices), daemon=True).start()

    @property
    def is_loading(self) -> bool:
        return not self._graphs.done()

    def suggest(self, image: Path, labelled: Sequence[Box], classes: Spelling, predicates: Spelling) -> dict:
        """The detected `boxes`, and the `triplets` among those and among the `labelled` boxes.

        The ends of a triplet are keys of either kind of box. Names are spelled as the data set spells them.
        """
        graphs = self._graphs.result()
        predicate_names = [predicates.of(name) for name in graphs.predicates]
        labelled = [box for box in labelled if not box.crowd]
        boxes, triplets = [], []
        with self._one_at_a_time:
            if image.is_file() and graphs.detects:
                detected = self._detected(image)
                boxes = _boxes(detected, [classes.of(name) for name in graphs.classes])
                triplets += _triplets(detected, [box["key"] for box in boxes], predicate_names)
            if len(labelled) > 1 and graphs.relates:
                corners = np.array([box.corners for box in labelled])
                related = graphs.relate(image, corners, [box.name for box in labelled])
                triplets += _triplets(related, [box.key for box in labelled], predicate_names)
        return dict(boxes=boxes, triplets=triplets, detects=graphs.detects)

    def _detect(self, image: Path) -> Scene:
        scene = next(self._graphs.result()([image])).scene
        boxes = scene.boxes.clip(0, [scene.width, scene.height] * 2).round(DECIMALS)
        has_area = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        return replace(scene, boxes=boxes).keep_boxes(has_area)

    def _load(self, model: str | Path, choices: dict) -> None:
        try:
            from mmrel.apis import SceneGraphs

            # The shipped model is for everyday photos, so it comes with the detector for those, as in `predict`.
            is_shipped = model == "default"
            graphs = SceneGraphs(model, score_thr=_LEAST_SCORE, default_detector=is_shipped, **choices)
            self._graphs.set_result(graphs)
        except Exception as error:  # Labelling goes on without suggestions, and the page says why.
            print(f"mmrel: no suggestions: {error}", file=sys.stderr)
            self._graphs.set_exception(MMRelError(str(error)))


def _boxes(scene: Scene, classes: Sequence[str]) -> list[dict]:
    """An accepted box keeps its key, so no other box may ever have it, even from another model."""
    columns = zip(scene.boxes.tolist(), scene.labels.tolist(), scene.scores.tolist())
    return [
        dict(key=f"{classes[label]} {corners}", name=classes[label], corners=corners, score=score)
        for corners, label, score in columns
    ]


def _triplets(scene: Scene, box_keys: Sequence[str], predicates: Sequence[str]) -> list[dict]:
    return [
        dict(subject=box_keys[subject], predicate=predicates[predicate], object=box_keys[target], score=score)
        for (subject, predicate, target), score in zip(scene.relations.tolist(), scene.relation_scores.tolist())
    ]
