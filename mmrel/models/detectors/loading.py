"""How a detector takes a checkpoint through mmengine, whose loader only warns of weights that do not fit."""

from typing import Any

from mmdet.models import BaseDetector
from torch import nn

from mmrel.errors import MMRelError
from mmrel.models.necks import DenseRelationNeck, RelationNeck


class CheckedLoading(BaseDetector):
    """Only relation necks may be missing from a checkpoint: they add nothing until they are trained."""

    _reports_misfits = False

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """torch's loader tells its caller what did not fit. mmengine's goes past this method."""
        self._reports_misfits = True
        try:
            return super().load_state_dict(*args, **kwargs)
        finally:
            self._reports_misfits = False

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *others: Any) -> None:
        neck = getattr(self, "neck", None)
        if isinstance(neck, nn.Sequential) and any(isinstance(part, DenseRelationNeck) for part in neck):
            _make_first_of_list(state_dict, f"{prefix}neck.")
        if not self._reports_misfits:
            self._refuse_misfit(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _refuse_misfit(self, given: dict, prefix: str) -> None:
        necks = tuple(f"{n}." for n, part in self.named_modules() if isinstance(part, RelationNeck | DenseRelationNeck))
        for name, own in self.named_parameters():
            found = given.get(prefix + name)
            if not name.startswith(necks) if found is None else found.shape != own.shape:
                cause = "missing" if found is None else f"{list(found.shape)} and not {list(own.shape)}"
                raise MMRelError(
                    f"The checkpoint does not fit the config: {name} is {cause}. Use the config.py that was written "
                    "beside it, or to fine-tune, `mmrel train --load-from`."
                )


def _make_first_of_list(weights: dict, old: str) -> None:
    """A neck that has become the first of a list keeps its trained weights."""
    if not any(name.startswith(f"{old}0.") for name in weights):
        for name in [name for name in weights if name.startswith(old) and not name[len(old)].isdigit()]:
            weights[f"{old}0.{name.removeprefix(old)}"] = weights.pop(name)
