"""A COCO file of boxes for images that are named later, one by one."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.cleaning import cleaned
from mmrel.formats.fitting import NO_HABIT, Habit, fitted_to_image, habit_of
from mmrel.formats.images import read_header
from mmrel.formats.reading import locate


class BoxesByImage:
    """Gives each image the boxes that training on the same file would give it."""

    def __init__(self, scenes: Sequence[Scene], classes: Sequence[str]) -> None:
        self.classes, self.by_path = list(classes), {PureWindowsPath(scene.name).parts: scene for scene in scenes}
        self.by_name: dict[tuple[str, ...], list[Scene]] = defaultdict(list)
        for parts, scene in self.by_path.items():
            self.by_name[parts[-1:]].append(scene)
        self._habits: dict[Path, Habit] = {}

    def of(self, path: Path) -> Scene:
        """The entry that names most of `path`, else the only one with its file name."""
        start = next((start for start in range(len(path.parts)) if path.parts[start:] in self.by_path), None)
        found = self.by_name[(path.name,)] if start is None else [self.by_path[path.parts[start:]]]
        if len(found) != 1:
            raise MMRelError(f"{path}: the --boxes file has {len(found) or 'no'} entries for this image.")
        header, folder = read_header(path), path.parent if start is None else Path(*path.parts[:start])
        try:
            scene, _ = fitted_to_image(found[0], header, self._habit(folder) if header.orientation > 1 else NO_HABIT)
        except ValueError as error:
            raise MMRelError(f"{path}: in the --boxes file, {error}.") from error
        (scene,) = cleaned(Annotations(str(path), [scene], self.classes)).checked().scenes
        return scene.keep_boxes(~scene.crowd)

    def _habit(self, folder: Path) -> Habit:
        """From all of the file's images that lie in `folder`, so that it does not depend on which are asked for."""
        if folder not in self._habits:
            seen = []
            for parts, scene in self.by_path.items():
                named = folder.joinpath(*parts)
                with suppress(MMRelError):
                    seen.append((scene, read_header(locate(named.name, [named.parent, folder]))))
            self._habits[folder] = habit_of(seen)
        return self._habits[folder]
