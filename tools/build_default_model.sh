#!/usr/bin/env bash
# Trains the relation model that ships with mmrel, and puts it into the checkout.
set -euo pipefail
[ $# -eq 1 ] || { echo "usage: $0 VRD_FOLDER" >&2; exit 2; }
run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT
mmrel train drnet-photos_boxes --data "$1" --work-dir "$run" --cfg-options flip_prob=0.5  # VRD's labels allow it.
mmrel export "$run/final.pth" "$run/model.safetensors"
mv "$run/model.safetensors" "$(dirname "$0")/../mmrel/pretrained/drnet_boxes_vrd.safetensors"
