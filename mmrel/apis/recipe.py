"""`mmrel train --data DIR`, with no config."""

import math
from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.logging import print_log

from mmrel.apis.scene_graphs import SceneGraphs
from mmrel.compat.checkpoint_io import load_file
from mmrel.compat.runner import join_processes
from mmrel.datasets.scene_dataset import is_held_out
from mmrel.engine import Experiment
from mmrel.engine.checkpoints.files import stored_config
from mmrel.engine.checkpoints.literals import dump_literals, parse_literals
from mmrel.engine.recipes.choosing import choose_recipe
from mmrel.engine.recipes.whole_run import whole_run_config
from mmrel.engine.training.logs import logged_rows
from mmrel.engine.training.work_folder import WorkFolder
from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.formats.folder import open_folder
from mmrel.models.detectors import STAGES
from mmrel.visualization.curves import write_curves
from mmrel.visualization.sheet import Tile, spread_over, write_tiles

_DEFAULT_MINUTES = 30
_RECIPE = ".mmrel_recipe.py"  # It depends on how fast the machine was, so `--resume` cannot pick it again.
_OF_ONE_CALL = ("work_dir", "resume", "resume_from", "stage", "device", "launcher")


def train_by_recipe(options: dict, minutes: float | None) -> Path:
    """Pick a recipe, train it, and leave config.py, curves.png and predictions.jpg beside the final.pth returned.

    Args:
        options: dotted keys that overrule the recipe. They name at least the `data`.
    """
    if not options.get("data"):
        raise MMRelError("Pass --data DIR, or name a config.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise MMRelError(f"--minutes is a number above 0, not {minutes}.")
    if options.get("detector") or options.get("candidates"):
        raise MMRelError("--detector and --candidates need a config, such as learned-nms or drnet_r18_small.")
    options = dict(work_dir=f"work_dirs/{open_folder(options['data']).root.name}") | options
    join_processes(options.get("launcher", "none"), {})
    recipe = _recipe(options, minutes)
    experiment = Experiment(recipe, options)
    final = experiment.train()
    if is_main_process() and final.parent == experiment.work_dir:
        last_stage = Config(stored_config(load_file(str(final))["meta"]))
        _write_config(whole_run_config(experiment.cfg, options, last_stage), final.with_name("config.py"))
        logs = {stage: logged_rows(experiment.folder.of(stage)) for stage in experiment.stages}
        write_curves(logs, final.with_name("curves.png"))
        _write_predictions(final, last_stage, options.get("device"))
    return final


def _recipe(options: dict, minutes: float | None) -> Config:
    """The work folder's if the run is resumed, or else the one that the first process picks."""
    folder = WorkFolder(Path(options["work_dir"]), list(STAGES))
    saved = folder.root / _RECIPE
    with folder.locked():
        if options.get("resume") and saved.is_file():
            if minutes is not None:
                raise MMRelError("--resume keeps the run's schedule, so leave --minutes out.")
            return Config(parse_literals(saved.read_text(encoding="utf-8")))
        folder.refuse_overwriting(folder.stages, resume=bool(options.get("resume")))
        cfg, lines = choose_recipe(options, minutes or _DEFAULT_MINUTES)  # In all processes: some losses span them.
        shared = [{key: value for key, value in cfg.to_dict().items() if key not in _OF_ONE_CALL}]
        broadcast_object_list(shared)
        if is_main_process():
            print_log("Picked this recipe:\n  " + "\n  ".join(lines), "current")
            _write_config(Config(shared[0]), saved)
    return Config(shared[0])


def _write_config(cfg: Config, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_text(dump_literals(cfg.to_dict()), encoding="utf-8")


def _write_predictions(final: Path, cfg: Config, device: str | None) -> None:
    """Some validation images, as `mmrel predict` draws them."""
    dataset = cfg.val_dataloader.dataset
    scenes = open_folder(cfg.data).split(dataset.split).scenes
    if dataset.get("held_out"):
        scenes = [scene for number, scene in enumerate(scenes) if is_held_out(number)]
    model = SceneGraphs(final, device=device)
    tiles = []
    for scene in spread_over(scenes):
        graph = next(model(str(scene.path)))
        tiles.append(Tile(Path(scene.name).name, np.asarray(graph.rgb), graph.scene, model.classes, model.predicates))
    write_tiles(tiles, final.with_name("predictions.jpg"))
