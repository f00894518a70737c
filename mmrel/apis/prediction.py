"""`mmrel predict`."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmrel.apis.model import is_onnx
from mmrel.apis.overlapping import write_behind
from mmrel.apis.scene_graphs import SceneGraph, SceneGraphs
from mmrel.apis.sources import Inputs, find_sources, is_among
from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.formats.annotations import Annotations
from mmrel.formats.coco import write_coco
from mmrel.formats.timeline import Timeline
from mmrel.formats.triplet_table import write_triplets
from mmrel.visualization.report import report_entry, video_entry, write_preview, write_report
from mmrel.visualization.result_folder import ResultFolder
from mmrel.visualization.unlisted_results import picture_name

if TYPE_CHECKING:
    from mmrel.apis.recording import Recording

_FOR_GRAPH_LAYOUT = ("networkx", "scipy.optimize")  # Importing them takes as long as loading a model.onnx.


def predict(
    inputs: Inputs,
    out: str | Path,
    model: str | Path | None = None,
    *,
    on_result: Callable[[SceneGraph], None] = lambda _: None,
    hide_unrelated: bool = False,
    **choices: Any,
) -> Annotations:
    """Write predictions.json, triplets.csv, index.html, pictures/ and videos/ into `out`, also if interrupted.

    They replace those of an earlier run, unless no input could be read.

    Args:
        inputs, model, choices: those of `SceneGraphs`.
        on_result: called for each image and frame, once it is written.
        hide_unrelated: pictures and videos leave out the boxes that have no triplet.

    Returns:
        The images' predictions. Inputs that could not be used, or only in part, are listed in `problems`.
    """
    folder = ResultFolder(out, "predict")
    sources = find_sources(inputs, replaced=folder.folders)
    if (boxes := choices.get("boxes")) and is_among(Path(boxes), folder.places()):
        raise MMRelError(f"{boxes}: would be overwritten by the predictions. Choose another --out.")
    with ThreadPoolExecutor(1) as importer:
        if is_onnx(model):  # onnxruntime loads on one core. torch would import some of the same modules at once.
            importer.map(import_module, _FOR_GRAPH_LAYOUT)
        graphs = SceneGraphs(model, **choices)
    results = Annotations(
        str(folder.out / "predictions.json"), [], graphs.classes, graphs.predicates, exif_applied=True
    )
    found = graphs.of_sources(sources, on_error=lambda error: results.problems.append(str(error)))

    with folder, closing(_Writer(folder, results, hide_unrelated)) as writer:
        written = write_behind(found, writer.add, can_wait=lambda graph: isinstance(graph.source.place, Path))
        with closing(found), closing(written):
            for graph in written:
                on_result(graph)
    return results


class _Writer:
    """Fills a result folder, and `results` with the images' scenes."""

    def __init__(self, folder: ResultFolder, results: Annotations, hide_unrelated: bool) -> None:
        self.folder, self.results, self.hide_unrelated = folder, results, hide_unrelated
        self.timelines: dict[str, Timeline] = {}  # By the annotated video's path in the folder.
        self.taken_names: set[str] = set()
        self.recording: Recording | None = None

    def add(self, graph: SceneGraph) -> None:
        if not graph.frame:  # An image, or the start of another video.
            self._end_recording()
        if graph.source.moves:
            self.recording = self.recording or self._start_recording(graph.source.name)
            self.recording.add(graph)
        else:
            self._add_image(graph)

    def _add_image(self, graph: SceneGraph) -> None:
        picture = graph.draw(self.hide_unrelated)
        name = self._free_name(f"pictures/{graph.scene.name}", ".jpg")
        with replacing(self.folder.draft / name) as partial:
            picture.save(partial, "JPEG", quality=90)
        write_preview(self.folder.draft, len(self.results.scenes), graph.rgb)
        self.results.scenes.append(graph.scene)

    def _start_recording(self, video_name: str) -> "Recording":
        from mmrel.apis.recording import Recording  # Photos need no video library.

        name = self._free_name(f"videos/{video_name}", ".mp4", companion=".jsonl")
        video_path = self.folder.growing_file(name)
        lines_path = self.folder.growing_file(_with_suffix(name, ".jsonl"))
        self.timelines[name] = Timeline(video_name)
        return Recording(video_path, lines_path, self.timelines[name], self.hide_unrelated)

    def _end_recording(self) -> None:
        recording, self.recording = self.recording, None
        if recording:
            recording.close()

    def close(self) -> None:
        try:
            self._end_recording()
        finally:
            if self.results.scenes or self.timelines:
                self._publish()

    def _publish(self) -> None:
        results, draft = self.results, self.folder.draft
        write_coco(results, draft / "predictions.json", with_scores=True)
        write_triplets(results, draft / "triplets.csv", self.timelines.values())
        videos = (video_entry(timeline, name) for name, timeline in self.timelines.items())
        entries = itertools.chain(map(report_entry, results.scenes), videos)
        write_report(draft, entries, results.classes, results.predicates)
        self.folder.publish()

    def _free_name(self, wanted: str, suffix: str, companion: str | None = None) -> str:
        """One that no other result has, and no file of the user's, with `suffix` or with `companion`."""
        while True:
            name = picture_name(wanted, suffix, self.taken_names)
            if self.folder.is_free(name) and (not companion or self.folder.is_free(_with_suffix(name, companion))):
                return name


def _with_suffix(name: str, suffix: str) -> str:
    return Path(name).with_suffix(suffix).as_posix()
