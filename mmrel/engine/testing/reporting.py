"""Writes index.html during a test."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import barrier, collect_results, is_main_process
from mmengine.hooks import Hook

from mmrel.evaluation.metric import SceneMetric
from mmrel.formats.images import read_rgb
from mmrel.structures import scene_of
from mmrel.tables import without_times
from mmrel.visualization.report import judged_entry, write_preview, write_report
from mmrel.visualization.result_folder import ResultFolder


class ReportHook(Hook):
    """Each process writes the previews of its own images, so `out` must be a folder that they share."""

    def __init__(self, out: str | Path, metric: SceneMetric) -> None:
        self.folder = ResultFolder(out, "test")
        self.metric = metric
        self.entries: list[dict] = []
        self._claim = ExitStack()

    def before_test(self, runner: Any) -> None:
        if is_main_process():
            self._claim.enter_context(self.folder)
        barrier()

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence | None = ()
    ) -> None:
        for sample in outputs or ():
            entry = judged_entry(sample.truth, scene_of(sample), self.metric.task, self.metric.k, self.metric.score_thr)
            path = sample.truth.path
            has_image = path is not None and path.is_file()
            if has_image:
                write_preview(self.folder.draft, sample.img_id, np.asarray(read_rgb(path)))
            self.entries.append(entry | dict(preview=sample.img_id if has_image else None))

    def after_test_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        dataset = runner.test_dataloader.dataset
        entries = collect_results(self.entries, len(dataset), "gpu")
        if is_main_process():
            classes, predicates = dataset.metainfo["classes"], dataset.metainfo["predicates"]
            figures = without_times(metrics or {})
            write_report(self.folder.draft, entries, classes, predicates, figures, self.metric.score_thr)
            self.folder.publish()
        self.close()

    def close(self) -> None:
        """Frees the folder. mmengine calls no hook after an error, so whoever runs the test must call this too."""
        self._claim.close()
