"""Times mmrel against its baselines, and prints a table. Run it on an idle machine."""

import argparse
import logging
import sys
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import torch

import mmrel.components  # noqa: F401
from benchmarks import commands, deployment, detectors, modules

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(modules.relation_modules, modules.memory, modules.learned_nms, modules.roi_pooling),
        *(detectors.r50_inference, detectors.default_nms, detectors.training_step, detectors.drnet),
        *(commands.default_model, commands.data_commands, commands.scoring, commands.large_file, modules.gpu),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = ["deployment", *BENCHMARKS]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--exported", type=Path, metavar="DIR", help="the files that benchmarks/deployment.py lists")
    parser.add_argument("--earlier", type=Path, metavar="DIR", help="an older checkout, to compare cold starts with")
    args, table = parser.parse_args(), sys.stdout
    benchmarks = BENCHMARKS | dict(deployment=partial(deployment.side_by_side, args.exported, args.earlier))
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads", file=sys.stderr)
    print("| Work | Baseline | mmrel | Result | Target |\n|---|--:|--:|--:|--:|", flush=True)
    with redirect_stdout(sys.stderr):
        for name in args.only:
            if name == "gpu" and not torch.cuda.is_available():
                print("Skipped the GPU benchmarks: there is no GPU.")
                continue
            torch.manual_seed(0)
            for row in benchmarks[name]():
                print(f"| {' | '.join(vars(row).values())} |", file=table, flush=True)


if __name__ == "__main__":
    main()
