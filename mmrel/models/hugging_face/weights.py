"""Loads the weights that transformers saved. It renames those of its older versions itself."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from mmrel.errors import MMRelError
from mmrel.models.hugging_face.files import WEIGHTS_FILE, read_weights
from mmrel.models.hugging_face.settings import import_transformers, reporting

_OUTPUT_NORMS = "hidden_states_norms."  # As backbones, Swin and ConvNeXt add these. A classifier's weights lack them.


def load_network(network_class: Any, config: Any, source: str, is_backbone: bool = False) -> nn.Module:
    """The network with the weights of `source`, in float32.

    transformers gets the tensors and not the name, so it opens no other file: no pickle, adapter or code.

    Args:
        is_backbone: the file is then that of a larger model, and may have weights to spare.
    """
    weights = read_weights(source)
    logging = import_transformers().logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # It would list a classifier's spare weights, and the layers that it leaves untied.
    try:
        with reporting(source):
            network, report = network_class.from_pretrained(
                None,
                config=config,
                state_dict=weights,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
    finally:
        logging.set_verbosity(verbosity)

    misfits = [f"it lacks {name}" for name in report["missing_keys"] if not name.startswith(_OUTPUT_NORMS)]
    misfits += [f"{name} is {list(found)} and not {list(wanted)}" for name, found, wanted in report["mismatched_keys"]]
    if not is_backbone:
        misfits += [f"the model has no place for {name}" for name in report["unexpected_keys"] if _is_needed(name)]
    if misfits:
        raise MMRelError(f"{source}: its {WEIGHTS_FILE} does not fit its settings: {min(misfits)}.")
    return network


def _is_needed(name: str) -> bool:
    """transformers freezes a detector's batch norms, which then count no batches."""
    return not name.endswith("num_batches_tracked")


def find_ties(network: nn.Module) -> list[tuple[str, str]]:
    """Each further name of a parameter that has several, with its first."""
    first_names = {parameter: name for name, parameter in network.named_parameters()}
    every_name = network.named_parameters(remove_duplicate=False)
    return [(name, first_names[parameter]) for name, parameter in every_name if name != first_names[parameter]]


def apply_ties(network: nn.Module, ties: Sequence[Sequence[str]]) -> None:
    """Make the parameters shared that `find_ties` found to be."""
    for name, first_name in ties:
        owner, _, leaf = name.rpartition(".")
        network.get_submodule(owner).register_parameter(leaf, network.get_parameter(first_name))
