"""Prints a photo's triplets with onnxruntime alone.

mmrel export default exported
python examples/onnx_photo.py exported/model.onnx examples/coffee.jpg
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def main(model_file: str, photo: str) -> None:
    session = onnxruntime.InferenceSession(model_file)
    meta = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    rgb = np.asarray(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))

    _boxes, _scores, labels, triplets, triplet_scores = session.run(None, {"image": rgb})
    names = [meta["classes"][label] for label in labels]
    for (subject, predicate, target), score in zip(triplets, triplet_scores):
        if score >= meta["triplet_thr"]:
            print(f"{score:.2f} {names[subject]} {meta['predicates'][predicate]} {names[target]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
