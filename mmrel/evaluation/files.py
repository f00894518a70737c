"""Scores predictions that are in a file. Needs no torch."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath

from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import TASKS, find_task
from mmrel.evaluation.scorer import Scorer
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import read_coco
from mmrel.formats.folder import open_folder


def evaluate(
    gt: str | Path,
    pred: str | Path,
    *,
    protocol: str | None = None,
    task: str | None = None,
    k: int | None = None,
    train: str | Path | None = None,
) -> tuple[dict, list[str]]:
    """The metrics beside their rules, and notes on what did not pair up. Both sides are taken as written."""
    name = task or next(name for name, rules in TASKS.items() if rules.protocol == (protocol or "vg150"))
    rules = find_task(name)
    if protocol not in (None, rules.protocol):
        raise MMRelError(f"The task {name} belongs to the protocol {rules.protocol}, not to {protocol}.")
    folder = open_folder(gt)
    truth, predicted = folder.as_written(folder.test_split), read_coco(Path(pred)).checked()

    notes: list[str] = []
    classes = _joined("classes", truth.classes, predicted.classes, pred, notes)
    predicates = _joined("predicates", truth.predicates, predicted.predicates, pred, notes)
    truth, predicted = (side.renamed(classes, predicates) for side in (truth, predicted))
    scenes = _paired(truth, predicted, notes)
    seen = None
    if train is not None:
        trained = open_folder(train)
        seen = trained.as_written(trained.first_of("train", "trainval") or trained.splits[0]).triplet_counts()

    scorer = Scorer(rules, classes, predicates, k, trained=seen)
    metrics = scorer.metrics(list(map(scorer.score, truth.scenes, scenes)), each_class=False, each_predicate=True)
    return dict(protocol=rules.protocol, task=name, k=k) | metrics, notes


def _joined(kind: str, true: list[str], predicted: list[str], source: str | Path, notes: list[str]) -> list[str]:
    extra = [name for name in predicted if name not in true]
    if true and predicted and extra == predicted:
        raise MMRelError(f"{source}: none of its {kind}, such as {extra[0]!r}, is named as in the annotations.")
    if true and extra:
        notes.append(f"{source}: {len(extra)} {kind}, such as {extra[0]!r}, are not annotated, and count as wrong.")
    return true + extra


def _paired(truth: Annotations, predicted: Annotations, notes: list[str]) -> list[Scene]:
    """For each annotated image, the predicted one with its file name. Folders decide between namesakes."""
    namesakes = defaultdict(list)
    for i, scene in enumerate(truth.scenes):
        namesakes[PureWindowsPath(scene.name).name].append(i)
    found: dict[int, Scene] = {}
    for scene in predicted.scenes:
        if places := namesakes.get(PureWindowsPath(scene.name).name):
            lengths = [_common_ending(scene.name, truth.scenes[i].name) for i in places]
            if (place := places[lengths.index(max(lengths))]) in found or lengths.count(max(lengths)) > 1:
                raise MMRelError(f"{predicted.source}: {scene.name} does not name one annotated image of its own.")
            found[place] = scene
    if not found:
        raise MMRelError(f"{predicted.source}: has no image with a file name that {truth.source} has.")
    sizes = ((scene, truth.scenes[i]) for i, scene in found.items() if scene.width)
    if resized := [ours.name for ours, true in sizes if (ours.width, ours.height) != (true.width, true.height)]:
        notes.append(f"{predicted.source}: {len(resized)} images, such as {resized[0]}, are annotated at another size.")
    if missing := len(truth.scenes) - len(found):
        notes.append(f"{predicted.source}: lacks {missing} of the annotated images, which count as all misses.")
    if extra := len(predicted.scenes) - len(found):
        notes.append(f"{predicted.source}: {extra} images are not annotated, and are not scored.")
    return [found.get(i) or Scene.of(scene.name, (0, 0), [], []) for i, scene in enumerate(truth.scenes)]


def _common_ending(first: str, second: str) -> int:
    a, b = (PureWindowsPath(name).parts[::-1] for name in (first, second))
    return next((i for i, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)) + (a == b))
