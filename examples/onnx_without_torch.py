"""Relates boxes with onnxruntime alone.

mmrel export default exported
python examples/onnx_without_torch.py exported/relation_head.onnx [learned_nms.onnx]
"""

import json
import sys

import numpy as np
import onnxruntime

SIZE = (640, 480)
FOUND = [("person", 0.98, (250, 40, 390, 330)), ("horse", 0.95, (140, 150, 560, 460))]  # From any detector.


def main(head_file: str, nms_file: str | None = None) -> None:
    head = onnxruntime.InferenceSession(head_file)
    classes, predicates = (json.loads(head.get_modelmeta().custom_metadata_map[k]) for k in ("classes", "predicates"))
    names, scores, boxes = zip(*FOUND)
    labels = np.array([classes.index(name) for name in names], np.int64)
    found = dict(boxes=np.array(boxes, np.float32), scores=np.array(scores, np.float32), labels=labels)
    if nms_file:  # Its first three outputs are its inputs without the duplicates.
        found = dict(zip(found, onnxruntime.InferenceSession(nms_file).run(None, found)))

    subjects, objects, chances = head.run(None, found | dict(image_size=np.array(SIZE, np.float32)))
    for place in np.argsort(-chances, axis=None)[:3]:
        pair, predicate = divmod(place, len(predicates))
        subject, target = (classes[found["labels"][end[pair]]] for end in (subjects, objects))
        print(f"{chances[pair, predicate]:.2f} {subject} {predicates[predicate]} {target}")


if __name__ == "__main__":
    main(*sys.argv[1:])
