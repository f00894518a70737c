"""Draws a scene's boxes, arrows and labels on its image, and its graph beside it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from mmrel.formats.annotations import Scene
from mmrel.visualization.canvas import WHITE, Canvas, colour_of

_MIN_SIDE, _MAX_SIDE = 1000, 1600  # Small images are enlarged, so that the labels have room.
_MAX_LABELLED_BOXES, _MAX_LABELLED_ARROWS = 100, 40
_FEW = 12  # Boxes, up to which there is room for larger letters.
_SMALL = 80  # Strokes. A label would hide a fifth of a square box with this side, and more of a smaller one.

Edges = dict[tuple[int, int], list[int]]


def _edges(scene: Scene) -> Edges:
    """Each pair's predicates. Both are best first."""
    edges = defaultdict(list)
    for subject, predicate, target in scene.relations[np.argsort(-scene.relation_scores, kind="stable")].tolist():
        edges[subject, target].append(predicate)
    return edges


def _draw_edges(canvas: Canvas, boxes: np.ndarray | dict, edges: Edges, width: float) -> list[tuple]:
    arrows = [(*canvas.ends_between(boxes[s], boxes[o]), labels) for (s, o), labels in edges.items()]
    for start, end, labels in arrows:
        canvas.arrow(start, end, colour_of(labels[0] + 1, 0.8), width)
    return arrows


def _label_edges(canvas: Canvas, arrows: list[tuple], predicates: Sequence[str]) -> None:
    for start, end, labels in arrows[:_MAX_LABELLED_ARROWS]:
        canvas.label_arrow(", ".join(predicates[label] for label in labels), start, end, colour_of(labels[0] + 1, 0.55))


def _at_corners(box: np.ndarray, size: np.ndarray) -> list[np.ndarray]:
    """Centres for a label of `size`: outside and then inside of the top corners, and the same at the bottom."""
    (x1, y1, x2, y2), (half_width, half_height) = box, size / 2
    rows = (y1 - half_height, y1 + half_height, y2 + half_height, y2 - half_height)
    return [np.array([x, y]) for y in rows for x in (x1 + half_width, x2 - half_width)]


def draw_on_image(
    rgb: np.ndarray,
    scene: Scene,
    classes: Sequence[str],
    predicates: Sequence[str],
    side: int | None = None,
    hide_unrelated: bool = False,
) -> Canvas:
    """`rgb` [H, W, 3], at any size, with `scene` on it.

    Args:
        side: the length of the result's longer side.
        hide_unrelated: leave out the boxes that have no triplet. The others keep their numbers.
    """
    rows = np.unique(scene.relations[:, [0, 2]]) if hide_unrelated else np.arange(len(scene.boxes))
    side = side or int(np.clip(max(rgb.shape[:2]), _MIN_SIDE, _MAX_SIDE))
    size = [max(round(length * side / max(rgb.shape[:2])), 1) for length in rgb.shape[1::-1]]
    image = Image.fromarray(rgb).resize((size[0], size[1]), Image.Resampling.BILINEAR, reducing_gap=2)
    canvas = Canvas(image, max(side / (750 if len(scene.boxes) <= _FEW else 1000), 0.85))
    boxes = scene.boxes * side / (max(scene.width, scene.height) or max(rgb.shape[:2]))
    boxes = np.hstack([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])])
    is_small = (boxes[:, 2:] - boxes[:, :2]).prod(1) < (_SMALL * canvas.unit) ** 2
    canvas.kept_clear = boxes[rows[is_small[rows]]]
    for box, label in zip(boxes[rows], scene.labels[rows]):
        canvas.draw.rectangle(box.tolist(), outline=colour_of(label), width=round(2 * canvas.unit))
    arrows, names = _draw_edges(canvas, boxes, _edges(scene), 2.5), scene.box_names(classes)
    best_first = rows[np.argsort(-scene.scores[rows], kind="stable")]
    for row in best_first[:_MAX_LABELLED_BOXES]:
        label, score = scene.labels[row], scene.scores[row]
        is_named = arrows or scene.track_ids is not None
        text = names[row] if is_named else classes[label] + (f" {score:.2f}" if score < 1 else "")
        centres = _at_corners(boxes[row], canvas.text_size(text))
        canvas.add_label(text, centres, boxes[row, :2], colour_of(label, 0.6), WHITE)
    _label_edges(canvas, arrows, predicates)
    canvas.write_labels()
    return canvas


def draw_graph(scene: Scene, classes: Sequence[str], predicates: Sequence[str], size: tuple, unit: float) -> Canvas:
    """The best triplets as nodes and arrows."""
    canvas, names = Canvas(Image.new("RGB", size, WHITE), unit), scene.box_names(classes)
    edges, boxes = dict(list(_edges(scene).items())[:_MAX_LABELLED_ARROWS]), {}
    for node, position in _layout(scene, edges).items():
        centre = np.array(size) / 2 + position * np.maximum(np.array(size) / 2 - np.array([60, 30]) * unit, 0)
        label = canvas.add_label(names[node], [centre], None, colour_of(scene.labels[node], 0.6), WHITE)
        if label is not None:
            boxes[node] = label.box
    arrows = _draw_edges(
        canvas, boxes, {ends: labels for ends, labels in edges.items() if boxes.keys() >= {*ends}}, 1.5
    )
    _label_edges(canvas, arrows, predicates)
    canvas.write_labels()
    return canvas


def _layout(scene: Scene, edges: Edges) -> dict[int, np.ndarray]:
    """From −1 to 1. It starts from where the boxes are, so that the graph resembles the picture."""
    import networkx as nx  # Slow to import, and pictures without a graph do not need it.

    graph = nx.Graph(list(edges))
    if not graph:
        return {}
    steps = dict(nx.shortest_path_length(graph))
    apart = max(max(row.values()) for row in steps.values()) ** 0.5 + 0.5  # Between parts that are not connected.
    distances = {a: {b: steps[a].get(b, apart) for b in graph} for a in graph}
    centres, jitter = scene.boxes[:, :2] + scene.boxes[:, 2:], np.random.default_rng(0)
    start = {node: 2 * centres[node] / max(centres.max(), 1) + jitter.normal(0, 0.05, 2) for node in graph}
    positions = np.array(list(nx.kamada_kawai_layout(graph, distances, start).values()))
    if np.ptp(positions[:, 0]) > 1.5 * np.ptp(positions[:, 1]):  # Labels are wide, so a chain has more room upright.
        positions = positions[:, ::-1]
    positions -= (positions.max(0) + positions.min(0)) / 2
    extent = np.abs(positions).max(0)
    return dict(zip(graph, positions / np.maximum(extent, 0.6 * extent.max() + 1e-6) * min(0.2 + len(graph) / 7, 1)))


def draw_scene(
    rgb: np.ndarray, scene: Scene, classes: Sequence[str], predicates: Sequence[str], hide_unrelated: bool = False
) -> np.ndarray:
    """The image with `scene` on it, and to its right the graph, if there are triplets."""
    canvas = draw_on_image(rgb, scene, classes, predicates, hide_unrelated=hide_unrelated)
    if not len(scene.relations):
        return np.asarray(canvas.image)
    (width, height), side = canvas.image.size, max(canvas.image.size)
    size = round(side * (0.6 if len(scene.boxes) <= _FEW else 0.9)), max(height, side // 2)
    whole = Image.new("RGB", (width + size[0], size[1]), WHITE)
    whole.paste(canvas.image)
    whole.paste(draw_graph(scene, classes, predicates, size, canvas.unit).image, (width, 0))
    return np.asarray(whole)
