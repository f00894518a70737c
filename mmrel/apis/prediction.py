"""`mmrel predict`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmrel.apis.scene_graphs import SceneGraph, SceneGraphs
from mmrel.apis.sources import Input, Source, find_sources
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations
from mmrel.formats.coco import write_coco
from mmrel.formats.triplet_table import write_triplets
from mmrel.visualization.drawing import draw_on_image
from mmrel.visualization.report import PREVIEWS, claim_folder, report_entry, write_preview, write_report


def predict(
    inputs: Sequence[Input] | Input,
    out: str | Path,
    model: str | Path | None = None,
    *,
    on_result: Callable[[SceneGraph], None] = lambda _: None,
    **choices: Any,
) -> Annotations:
    """Write predictions.json, triplets.csv, index.html, pictures/ and videos/ into `out`, also if interrupted.

    Args:
        inputs: images, videos, folders to search for them, and camera numbers.
        on_result: called for each image and frame.
        model, choices: those of `SceneGraphs`.

    Returns:
        The images' predictions. Inputs that could not be used are listed in `problems`.
    """
    out = Path(out)
    sources = find_sources(inputs, skip=[out / name for name in ("pictures", "videos", PREVIEWS)])
    if (boxes := choices.get("boxes")) and (out / "predictions.json").resolve() == Path(boxes).resolve():
        raise MMRelError(f"{boxes}: would be overwritten by the predictions. Choose another --out.")
    graphs = SceneGraphs(model, **choices)
    claim_folder(out, ("pictures", "videos", "predictions.json", "triplets.csv"))
    results = Annotations(str(out / "predictions.json"), [], graphs.classes, graphs.predicates)
    taken: set[str] = set()
    try:
        for source in sources:
            name = _own_name(source.name, ".mp4" if source.moves else ".jpg", taken)
            found = graphs.of_source(source)
            try:
                for graph in _recorded(found, source, out / "videos" / name) if source.moves else found:
                    if not source.moves:
                        write_preview(out, len(results.scenes), graph.rgb)
                        results.scenes.append(graph.scene)
                        (out / "pictures" / name).parent.mkdir(parents=True, exist_ok=True)
                        graph.draw().save(out / "pictures" / name, "JPEG", quality=90)
                    on_result(graph)
            except MMRelError as error:
                results.problems.append(str(error))
    finally:
        write_coco(results, out / "predictions.json", with_scores=True)
        write_triplets(results, out / "triplets.csv")
        write_report(out, map(report_entry, results.scenes), results.classes, results.predicates)
    return results


def _own_name(name: str, suffix: str, taken: set[str]) -> str:
    """Also where the file system ignores case."""
    name = name if name.lower().endswith(suffix) else name + suffix
    while name.casefold() in taken:
        name += suffix
    taken.add(name.casefold())
    return name


def _recorded(graphs: Iterator[SceneGraph], source: Source, path: Path) -> Iterator[SceneGraph]:
    """Passes frames on after adding each to the video `path`, and as a line to the .jsonl beside it."""
    with ExitStack() as stack:
        for graph in graphs:
            picture = draw_on_image(graph.rgb, graph.scene, graph.classes, graph.predicates).image
            if graph.frame == 0:
                path.parent.mkdir(parents=True, exist_ok=True)
                lines = stack.enter_context(path.with_suffix(".jsonl").open("w", buffering=1, encoding="utf-8"))
                video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), source.fps, picture.size)  # type: ignore[arg-type]
                stack.callback(video.release)
                if not video.isOpened():
                    raise MMRelError(f"{path}: OpenCV cannot write this video.")
            video.write(np.ascontiguousarray(np.asarray(picture)[..., ::-1]))
            lines.write(json.dumps(graph.to_dict()) + "\n")
            yield graph
