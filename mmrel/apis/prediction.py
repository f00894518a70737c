"""`mmrel predict`."""

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmrel.apis.scene_graphs import SceneGraph, SceneGraphs
from mmrel.apis.sources import Inputs, Source, find_sources, is_among
from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.formats.annotations import Annotations
from mmrel.formats.coco import write_coco
from mmrel.formats.triplet_table import write_triplets
from mmrel.visualization.drawing import draw_on_image
from mmrel.visualization.report import report_entry, write_preview, write_report
from mmrel.visualization.result_folder import ResultFolder
from mmrel.visualization.unlisted_results import picture_name


def predict(
    inputs: Inputs,
    out: str | Path,
    model: str | Path | None = None,
    *,
    on_result: Callable[[SceneGraph], None] = lambda _: None,
    **choices: Any,
) -> Annotations:
    """Write predictions.json, triplets.csv, index.html, pictures/ and videos/ into `out`, also if interrupted.

    They replace those of an earlier run, unless no input could be read.

    Args:
        inputs, model, choices: those of `SceneGraphs`.
        on_result: called for each image and frame.

    Returns:
        The images' predictions. Inputs that could not be used, or only in part, are listed in `problems`.
    """
    folder = ResultFolder(out, "predict")
    sources = find_sources(inputs, replaced=folder.folders)
    if (boxes := choices.get("boxes")) and is_among(Path(boxes), folder.places()):
        raise MMRelError(f"{boxes}: would be overwritten by the predictions. Choose another --out.")
    graphs = SceneGraphs(model, **choices)
    results = Annotations(
        str(folder.out / "predictions.json"), [], graphs.classes, graphs.predicates, exif_applied=True
    )
    found = graphs.of_sources(sources, on_error=lambda error: results.problems.append(str(error)))

    with folder:
        writer = _Writer(folder, results)
        try:
            for source, own in itertools.groupby(found, key=lambda graph: graph.source):
                if source.moves:
                    writer.add_video(source, own, on_result)
                else:
                    writer.add_images(own, on_result)
        finally:
            writer.finish()
    return results


class _Writer:
    """Fills a result folder, and `results` with the images' scenes."""

    def __init__(self, folder: ResultFolder, results: Annotations) -> None:
        self.folder, self.results = folder, results
        self.has_video = False
        self.taken_names: set[str] = set()

    def add_images(self, graphs: Iterator[SceneGraph], on_result: Callable[[SceneGraph], None]) -> None:
        for graph in graphs:
            picture = graph.draw()
            name = self._free_name(f"pictures/{graph.scene.name}", ".jpg")
            with replacing(self.folder.draft / name) as partial:
                picture.save(partial, "JPEG", quality=90)
            write_preview(self.folder.draft, len(self.results.scenes), graph.rgb)
            self.results.scenes.append(graph.scene)
            on_result(graph)

    def add_video(self, source: Source, graphs: Iterator[SceneGraph], on_result: Callable[[SceneGraph], None]) -> None:
        """Each frame joins the video, and as a line the .jsonl beside it, before `on_result` hears of it."""
        name = self._free_name(f"videos/{source.name}", ".mp4", companion=".jsonl")
        video_path = self.folder.growing_file(name)
        lines_path = self.folder.growing_file(_with_suffix(name, ".jsonl"))
        self.has_video = True
        with ExitStack() as stack:
            lines = stack.enter_context(lines_path.open("w", buffering=1, encoding="utf-8"))
            video = cv2.VideoWriter()
            stack.callback(video.release)
            for graph in graphs:
                picture = draw_on_image(graph.rgb, graph.scene, graph.classes, graph.predicates).image
                if graph.frame == 0:
                    video.open(str(video_path), cv2.VideoWriter.fourcc(*"mp4v"), source.fps, picture.size)  # type: ignore[arg-type]
                if not video.isOpened():
                    raise MMRelError(f"{video_path}: OpenCV cannot write this video.")
                video.write(np.ascontiguousarray(np.asarray(picture)[..., ::-1]))
                lines.write(json.dumps(graph.to_dict()) + "\n")
                on_result(graph)

    def finish(self) -> None:
        results, draft = self.results, self.folder.draft
        if not results.scenes and not self.has_video:
            return
        write_coco(results, draft / "predictions.json", with_scores=True)
        write_triplets(results, draft / "triplets.csv")
        write_report(draft, map(report_entry, results.scenes), results.classes, results.predicates)
        self.folder.publish()

    def _free_name(self, wanted: str, suffix: str, companion: str | None = None) -> str:
        """One that no other result has, and no file of the user's, with `suffix` or with `companion`."""
        while True:
            name = picture_name(wanted, suffix, self.taken_names)
            if self.folder.is_free(name) and (not companion or self.folder.is_free(_with_suffix(name, companion))):
                return name


def _with_suffix(name: str, suffix: str) -> str:
    return Path(name).with_suffix(suffix).as_posix()
