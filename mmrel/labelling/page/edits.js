// Changes to one image's labels, as labels.py describes them. Each returns new labels and leaves the old ones to undo.
"use strict";

const newKey = () => crypto.randomUUID();
const shapeOf = ({ name, corners }) => ({ name, corners });
const isEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const boxByKey = (boxes, key) => boxes.find((box) => box.key === key);
const saysTheSame = (a, b) => a.subject === b.subject && a.predicate === b.predicate && a.object === b.object;

// A triplet with shapes for ends, which is how a rejection is stored.
function statementOf(triplet, boxes) {
  const [subject, object] = [triplet.subject, triplet.object].map((key) => shapeOf(boxByKey(boxes, key)));
  return { subject, predicate: triplet.predicate, object };
}

// The server numbers its keys by position. With new ones, nothing that remembers a key can take one box for another.
function withNewKeys(labels) {
  const keys = new Map(labels.boxes.map((box) => [box.key, newKey()]));
  const boxes = labels.boxes.map((box) => ({ ...box, key: keys.get(box.key) }));
  const triplets = labels.triplets.map((one) => ({
    ...one,
    key: newKey(),
    subject: keys.get(one.subject),
    object: keys.get(one.object),
  }));
  return { ...labels, boxes, triplets };
}

// `table` is "boxes" for a shape, and "triplets" for a statement.
function unreject(labels, table, entry) {
  const others = labels.rejected[table].filter((other) => !isEqual(other, entry));
  return { ...labels, rejected: { ...labels.rejected, [table]: others } };
}

function reject(labels, table, entry) {
  const { rejected } = unreject(labels, table, entry);
  return { ...labels, rejected: { ...rejected, [table]: [...rejected[table], entry] } };
}

function addBox(labels, { key, name, corners }) {
  if (boxByKey(labels.boxes, key)) return labels;
  return unreject({ ...labels, boxes: [...labels.boxes, { key, name, corners }] }, "boxes", { name, corners });
}

// `change` has a new `name` or new `corners`. Rejected triplets follow the box.
function changeBox(labels, key, change) {
  const before = boxByKey(labels.boxes, key);
  const after = { ...before, ...change };
  if (isEqual(before, after)) return labels;
  const follow = (end) => (isEqual(end, shapeOf(before)) ? shapeOf(after) : end);
  const rejectedTriplets = labels.rejected.triplets.map((one) => ({
    ...one,
    subject: follow(one.subject),
    object: follow(one.object),
  }));
  const changed = {
    ...labels,
    boxes: labels.boxes.map((box) => (box === before ? after : box)),
    rejected: { ...labels.rejected, triplets: rejectedTriplets },
  };
  if (after.name === before.name) return changed;
  return unreject(reject(changed, "boxes", shapeOf(before)), "boxes", shapeOf(after));
}

// What is deleted is rejected too, or the model would suggest it again at once.
function deleteBox(labels, box) {
  const boxes = labels.boxes.filter((other) => other.key !== box.key);
  const triplets = labels.triplets.filter((one) => one.subject !== box.key && one.object !== box.key);
  return reject({ ...labels, boxes, triplets }, "boxes", shapeOf(box));
}

// `shownBoxes` has the suggested boxes too. An end that is one of those is accepted with the triplet.
function addTriplet(labels, { key, subject, predicate, object, row }, shownBoxes) {
  const triplet = { key, subject, predicate, object, row };
  if (labels.triplets.some((other) => saysTheSame(other, triplet))) return labels;
  const withEnds = [subject, object].reduce((result, end) => addBox(result, boxByKey(shownBoxes, end)), labels);
  return unreject(
    { ...withEnds, triplets: [...withEnds.triplets, triplet] },
    "triplets",
    statementOf(triplet, shownBoxes),
  );
}

function deleteTriplet(labels, triplet, shownBoxes) {
  const triplets = labels.triplets.filter((other) => other.key !== triplet.key);
  return reject({ ...labels, triplets }, "triplets", statementOf(triplet, shownBoxes));
}

// `changed` takes the place of `triplet`, which may be a suggestion.
function replaceTriplet(labels, triplet, changed, shownBoxes) {
  if (saysTheSame(triplet, changed)) return addTriplet(labels, changed, shownBoxes);
  const result = addTriplet(deleteTriplet(labels, triplet, shownBoxes), changed, shownBoxes);
  const places = new Map(labels.triplets.map((one, i) => [one.key, i]));
  const placeOf = (one) => places.get(one.key) ?? places.size;
  return { ...result, triplets: result.triplets.toSorted((a, b) => placeOf(a) - placeOf(b)) };
}

function acceptSuggestion(labels, item, shownBoxes) {
  return isTriplet(item) ? addTriplet(labels, { ...item, key: newKey() }, shownBoxes) : addBox(labels, item);
}
