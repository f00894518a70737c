"""The results of one video or camera, written as its frames come."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mmrel.apis.scene_graphs import SceneGraph
from mmrel.formats.timeline import Timeline
from mmrel.formats.video_writer import VideoWriter
from mmrel.visualization.drawing import draw_on_image


class Recording:
    """Each frame joins the annotated video, the JSON lines and the `timeline`."""

    def __init__(self, video_path: Path, lines_path: Path, timeline: Timeline, hide_unrelated: bool) -> None:
        self._timeline, self._hide_unrelated = timeline, hide_unrelated
        with ExitStack() as files:
            self._lines = files.enter_context(lines_path.open("w", buffering=1, encoding="utf-8"))
            self._video = VideoWriter(video_path)
            files.callback(self._video.close)
            self._files = files.pop_all()

    def add(self, graph: SceneGraph) -> None:
        assert graph.seconds is not None and graph.duration is not None
        names = graph.classes, graph.predicates
        picture = draw_on_image(graph.rgb, graph.scene, *names, hide_unrelated=self._hide_unrelated).image
        self._video.write(np.asarray(picture), graph.seconds, graph.duration)
        self._lines.write(json.dumps(graph.to_dict()) + "\n")
        self._timeline.add(graph.scene, graph.seconds, graph.duration)

    def close(self) -> None:
        self._files.close()
