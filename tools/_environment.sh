# Sourced by quickstart.sh and run_tests.sh. Installs the checkout into .venv, or into $MMREL_VENV, and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

set_up_environment() {
    local venv=${MMREL_VENV:-$root/.venv} extras=${1:-}
    [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
    source "$venv/bin/activate"
    echo "Installing mmrel into $venv. The first time, this takes a few minutes." >&2
    python -m pip install --quiet --disable-pip-version-check --editable "$root$extras"
    # mmcv asks for the OpenCV that needs libGL, which servers often lack.
    if ! python -c "import cv2" 2>/dev/null; then
        python -m pip install --quiet --disable-pip-version-check --force-reinstall --no-deps opencv-python-headless
    fi
}
