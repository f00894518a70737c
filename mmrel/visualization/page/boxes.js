// Boxes. Each has a `key`, the `name` of its class, and `corners` as [x1, y1, x2, y2].
"use strict";

const SAME_OBJECT = 0.5; // The IoU from which scoring takes two boxes for one object.

const centreOf = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];
const areaOf = ([x1, y1, x2, y2]) => Math.max(x2 - x1 + 1, 0) * Math.max(y2 - y1 + 1, 0); // As scoring counts pixels.
const intersects = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

function iou(a, b) {
  const shared = areaOf([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (areaOf(a) + areaOf(b) - shared);
}

const isSameObject = (a, b) => a.name === b.name && iou(a.corners, b.corners) >= SAME_OBJECT;

// The one of `others` that shows the same object as `box` and overlaps it most, or undefined.
function bestMatch(box, others, isMatch = isSameObject) {
  const matches = others.filter((other) => isMatch(box, other));
  return matches.sort((a, b) => iou(box.corners, b.corners) - iou(box.corners, a.corners))[0];
}

// Copies with a `title`: the class, and a number where several have it.
function titled(boxes) {
  const totals = new Map();
  const numbers = boxes.map((box) => totals.set(box.name, (totals.get(box.name) ?? 0) + 1).get(box.name));
  return boxes.map((box, i) => ({ ...box, title: totals.get(box.name) > 1 ? `${box.name} ${numbers[i]}` : box.name }));
}

// By name, so that a class keeps its colour when others are added. All are dark enough for white text.
function colourOf(name) {
  let hash = 0;
  for (const letter of name) hash = (hash * 31 + letter.codePointAt(0)) % 9973;
  return `oklch(0.5 0.17 ${(hash * 137.5) % 360})`;
}
