"""Writes index.html during a test."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import barrier, collect_results, is_main_process
from mmengine.hooks import Hook

from mmrel.evaluation.metric import SceneMetric
from mmrel.formats.images import read_rgb
from mmrel.structures import scene_of
from mmrel.tables import without_times
from mmrel.visualization.report import claim_folder, judged_entry, write_preview, write_report


class ReportHook(Hook):
    """Each process writes the previews of its own images, so `out` must be a folder that they share."""

    def __init__(self, out: str | Path, metric: SceneMetric) -> None:
        self.out, self.metric = Path(out), metric
        self.entries: list[dict] = []
        if is_main_process():
            claim_folder(self.out)
        barrier()

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence | None = ()
    ) -> None:
        for sample in outputs or ():
            entry = judged_entry(sample.truth, scene_of(sample), self.metric.task, self.metric.k)
            pictured = (path := sample.truth.path) is not None and path.is_file()
            if pictured:
                write_preview(self.out, sample.img_id, np.asarray(read_rgb(path)))
            self.entries.append(entry | dict(preview=sample.img_id if pictured else None))

    def after_test_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        entries = collect_results(self.entries, len(dataset := runner.test_dataloader.dataset), "gpu")
        if is_main_process():
            names = dataset.metainfo
            write_report(self.out, entries, names["classes"], names["predicates"], without_times(metrics or {}))
