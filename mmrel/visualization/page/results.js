// The results that report.py put into the page, as boxes and triplets.
"use strict";

const data = JSON.parse($("data").textContent);
const isTest = Boolean(data.metrics);
const SIGNS = { miss: "?", hit: "✓", false: "✗" }; // In the order in which they are listed.

// Calls `visit(kind, row, source)` for each triplet of an image at `threshold`. A row is subject, predicate, object
// and score, and its ends index `source.boxes`. After a test, an annotation's score is that of its hit, or -1.
function forEachTriplet(image, threshold, visit) {
  for (const row of image.truth?.triplets ?? []) visit(row[3] >= threshold ? "hit" : "miss", row, image.truth);
  for (const row of image.triplets) {
    const [, , , score, isHit] = row;
    if (score >= threshold && !isHit) visit(isTest ? "false" : "", row, image);
  }
}

// `filter` has a `threshold`, and a `label`, `predicate` and `kind` that may each be null.
function passes(filter, kind, [subject, predicate, object], { boxes }) {
  const hasClass = filter.label === null || boxes[subject][4] === filter.label || boxes[object][4] === filter.label;
  return hasClass && (filter.predicate ?? predicate) === predicate && (filter.kind ?? kind) === kind;
}

// Whether a box is shown for its own sake, and not only as the end of a triplet.
function standsAlone(filter, [, , , , label, score], isAnnotated) {
  const isWanted = filter.predicate === null && filter.kind === null && (filter.label ?? label) === label;
  return isWanted && (isAnnotated ? data.predicates.length === 0 : score >= filter.threshold);
}

// How many triplets of each kind the filter leaves of an image, and whether it leaves anything.
function summaryOf(image, filter) {
  const counts = { "": 0, hit: 0, miss: 0, false: 0 };
  forEachTriplet(image, filter.threshold, (kind, row, source) => {
    if (passes(filter, kind, row, source)) counts[kind]++;
  });
  const hasAny =
    Object.values(counts).some(Boolean) ||
    image.boxes.some((row) => standsAlone(filter, row, false)) ||
    Boolean(image.truth?.boxes.some((row) => standsAlone(filter, row, true)));
  return { ...counts, hasAny };
}

// For each predicate that occurs at `threshold`, its triplets of each kind over all images.
function predicateCounts(threshold) {
  const counts = new Map();
  for (const image of data.images) {
    forEachTriplet(image, threshold, (kind, [, predicate]) => {
      if (!counts.has(predicate)) counts.set(predicate, { "": 0, hit: 0, miss: 0, false: 0 });
      counts.get(predicate)[kind]++;
    });
  }
  return counts;
}

function boxesFrom(rows, kind) {
  return rows.map((row, i) => ({
    key: `${kind}${i}`,
    name: data.classes[row[4]],
    corners: row.slice(0, 4),
    kind,
    row,
  }));
}

// A predicted box that shows an annotated object takes its key and title, so the two are one node and light together.
function objectsOf(image) {
  const annotated = boxesFrom(image.truth?.boxes ?? [], "annotated");
  const predicted = boxesFrom(image.boxes, "predicted");
  const inSamePlace = (a, b) => iou(a.corners, b.corners) > 0.99;
  for (const box of predicted) {
    const candidates = image.given ? annotated.filter((other) => inSamePlace(box, other)) : annotated;
    const match = bestMatch(box, candidates) ?? (image.given ? candidates[0] : undefined);
    if (match) box.key = match.key;
    if (match && match.name !== box.name) match.mistakenFor = box.name;
  }

  const unmatched = predicted.filter((box) => box.key.startsWith("predicted"));
  const titles = new Map(
    titled([...annotated, ...unmatched]).map((box) => [
      box.key,
      box.mistakenFor ? `${box.title} (as ${box.mistakenFor})` : box.title,
    ]),
  );
  for (const box of [...annotated, ...predicted]) box.title = titles.get(box.key);
  return { annotated, predicted };
}

// What the filter leaves of an image: misses first, then hits, then the rest by falling score.
function sceneOf(image, filter) {
  const { annotated, predicted } = objectsOf(image);
  const triplets = [];
  const ends = new Set();
  forEachTriplet(image, filter.threshold, (kind, row, source) => {
    if (!passes(filter, kind, row, source)) return;
    const boxes = source === image ? predicted : annotated;
    const [subject, object] = [boxes[row[0]], boxes[row[2]]];
    ends.add(subject).add(object);
    triplets.push({
      key: `triplet${triplets.length}`,
      subject: subject.key,
      predicate: data.predicates[row[1]],
      object: object.key,
      score: kind === "miss" ? null : row[3],
      kind,
      sign: SIGNS[kind],
    });
  });
  const order = Object.keys(SIGNS);
  triplets.sort((a, b) => order.indexOf(a.kind) - order.indexOf(b.kind) || b.score - a.score);

  const endKeys = new Set([...ends].map((box) => box.key));
  const isShown = (box) =>
    ends.has(box) ||
    standsAlone(filter, box.row, box.kind === "annotated") ||
    (endKeys.has(box.key) && box.row[5] >= filter.threshold);
  const boxes = [...predicted, ...annotated].filter(isShown);
  if (!image.given) return { triplets, boxes };
  const onePerKey = new Map(boxes.map((box) => [box.key, { ...box, kind: "given" }]));
  return { triplets, boxes: [...onePerKey.values()] };
}
