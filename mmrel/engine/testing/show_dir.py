"""The folder that `--show-dir` names."""

from pathlib import Path

from mmengine.dist import is_main_process
from mmengine.runner import Runner

from mmrel.errors import MMRelError
from mmrel.visualization.result_folder import list_drawn_pictures


def claim_show_dir(runner: Runner) -> None:
    """Keeps the pictures off the data's images, and marks them for `predict` as no photos.

    mmdet's hook draws each picture under its image's name.
    """
    hook = (runner.cfg.get("default_hooks") or {}).get("visualization") or {}
    if not (hook.get("draw") and hook.get("test_out_dir")):
        return
    folder = Path(runner.work_dir, runner.timestamp, hook["test_out_dir"])  # As the hook joins them.
    dataset = runner.test_dataloader.dataset
    images = [Path(dataset.get_data_info(index)["img_path"]) for index in range(len(dataset))]
    for image in images:
        if (folder / image.name).resolve() == image.resolve():
            raise MMRelError(f"{folder}: the pictures would replace the data's own images. Choose another --show-dir.")
    if is_main_process():
        list_drawn_pictures(folder, [image.name for image in images])
