#!/usr/bin/env bash
# Runs the tests on torch 2.1 with compiled mmcv, from conda-forge. Needs micromamba. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/_environment.sh"
classic=${MMREL_CLASSIC:-$root/.venv-classic}
cd "$root"
if [ ! -x "$classic/bin/pytest" ]; then
    micromamba create --yes --quiet --prefix "$classic" --channel conda-forge \
        python=3.10 'mmcv=2.1.0=cpu*' mmdet=3.3.0 torchvision pip
    "$classic/bin/python" -m pip install --quiet --no-deps --editable .
    "$classic/bin/python" -m pip install --quiet "numpy<2" "setuptools>=77,<81" "pillow>=11.3" \
        faster-coco-eval flask h5py huggingface_hub networkx pillow-heif platformdirs pydantic safetensors waitress \
        av supervision build hypothesis psutil pytest pytest-xdist
    "$classic/bin/python" -m pip install --quiet --no-deps trackers # It asks for numpy 2, which torch 2.1 cannot use.
fi

# What the pip stack computes, for the classic one to be compared with.
set_up_environment "[dev]"
MMREL_REFERENCE=$(mktemp -d)
export MMREL_REFERENCE
trap 'rm -rf "$MMREL_REFERENCE"' EXIT
python -m tests.compat.test_both_stacks
PATH=$classic/bin:$PATH OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadfile "$@"
