#!/usr/bin/env bash
# Trains the relation model that ships with mmrel, and puts it into the checkout. See docs/default-model.md.
set -euo pipefail
[ $# -eq 1 ] || { echo "usage: $0 FOLDER, which holds the data sets vcoco, vcoco_boxes and vrd" >&2; exit 2; }
run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT
python -m mmrel.datasets.photo_mix "$1" "$run/data"
mmrel train drnet-photos_boxes --data "$run/data" --work-dir "$run/work" --cfg-options flip_prob=0.5
mmrel export "$run/work/final.pth" "$run/model.safetensors"
mv "$run/model.safetensors" "$(dirname "$0")/../mmrel/pretrained/drnet_photos.safetensors"
