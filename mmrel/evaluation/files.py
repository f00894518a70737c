"""Scores predictions that are in a file. Needs no torch."""

from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import TASKS, find_task
from mmrel.evaluation.scorer import Scorer
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import read_coco
from mmrel.formats.folder import open_folder
from mmrel.formats.matching import match_names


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
    """For each annotated image, the predicted one that names it, or an empty one."""
    matches = match_names(
        [scene.name for scene in predicted.scenes],
        [scene.name for scene in truth.scenes],
        [scene.path for scene in truth.scenes],
    )
    found: dict[int, Scene] = {}
    guessed, resized = [], []
    for scene, match in zip(predicted.scenes, matches):
        if match.is_ambiguous:
            raise MMRelError(f"{predicted.source}: {scene.name} does not name one annotated image of its own.")
        if match.index is None:
            continue
        found[match.index], true = scene, truth.scenes[match.index]
        if match.is_guess:
            guessed.append(f"{scene.name} with {true.name}")
        if scene.width and (scene.width, scene.height) != (true.width, true.height):
            resized.append(scene.name)
    if not found:
        raise MMRelError(f"{predicted.source}: has no image with a file name that {truth.source} has.")

    if guessed:
        notes.append(f"{predicted.source}: {len(guessed)} images are paired by a similar name, such as {guessed[0]}.")
    if resized:
        notes.append(f"{predicted.source}: {len(resized)} images, such as {resized[0]}, are annotated at another size.")
    if missing := len(truth.scenes) - len(found):
        notes.append(f"{predicted.source}: lacks {missing} of the annotated images, which count as all misses.")
    if extra := len(predicted.scenes) - len(found):
        notes.append(f"{predicted.source}: {extra} images are not annotated, and are not scored.")
    return [found.get(i) or Scene.of(scene.name, (0, 0), [], []) for i, scene in enumerate(truth.scenes)]
