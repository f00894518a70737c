// What the keys and buttons do. A question to the picker resolves to null if it is cancelled.
"use strict";

const NUDGE = 2; // Screen pixels, so that zooming in makes the steps finer.
const recentNames = { classes: [], predicates: [] };

// `table` is "classes" or "predicates". The names used last come first, so Enter alone repeats one.
async function askName(table, prompt, corners, present = null) {
  const known = new Set([...(present ? [present] : []), ...recentNames[table], ...session.vocabulary[table]]);
  const choices = [...known].map((name) => ({ text: name, value: name }));
  const name = await picker.ask(prompt, choices, { takesNew: true, keptClear: picture.viewport.toScreen(corners) });
  if (name !== null) recentNames[table] = [...new Set([name, ...recentNames[table]])];
  return name;
}

// Any box but `other`, the nearest to it first.
function askBox(prompt, other = null) {
  const origin = other ? centreOf(other.corners) : [0, 0];
  const distance = (box) => Math.hypot(...centreOf(box.corners).map((value, axis) => value - origin[axis]));
  const boxes = view.boxes.filter((box) => box.key !== other?.key).sort((a, b) => distance(a) - distance(b));
  const choices = boxes.map((box) => ({
    text: box.title,
    value: box,
    item: box,
    note: isSuggested(box) ? "suggested" : "",
  }));
  return picker.ask(`${prompt}: click a box, or type`, choices, {
    keptClear: other && picture.viewport.toScreen(other.corners),
  });
}

async function nameNewBox(corners, { selects }) {
  drawGhost(corners);
  const name = await askName("classes", "Class of the new box", corners);
  drawGhost(null);
  const key = newKey();
  if (name !== null) edit(addBox(view.image.labels, { key, name, corners }), selects ? key : null);
}

function addBoxInMiddle() {
  const { centre, scale } = picture.viewport;
  const reach = 50 / scale;
  nameNewBox(tidied([centre[0] - reach, centre[1] - reach, centre[0] + reach, centre[1] + reach]), { selects: true });
}

// Asks for the ends that are null, and for the predicate.
async function relate(subject, object) {
  const shownBoxes = view.boxes; // Suggestions may change while the picker is open.
  subject ??= await askBox("Subject");
  if (!subject) return;
  select(subject);
  object ??= await askBox(`Object of ${subject.title}`, subject);
  if (!object) return;
  const predicate = await askName("predicates", `${subject.title} → ${object.title}`, subject.corners);
  if (predicate === null) return;
  const triplet = { key: newKey(), subject: subject.key, predicate, object: object.key };
  editTriplet(addTriplet(view.image.labels, triplet, [subject, object, ...shownBoxes]), triplet);
}

// Selects the triplet, or the equal one that was there already.
function editTriplet(labels, triplet) {
  edit(labels, labels.triplets.find((one) => saysTheSame(one, triplet)).key);
  revealSelection();
}

// A suggestion that is changed becomes a label, and what was suggested counts as rejected.
function changeTriplet(triplet, change, shownBoxes = view.boxes) {
  const changed = { ...triplet, ...change, key: isSuggested(triplet) ? newKey() : triplet.key };
  editTriplet(replaceTriplet(view.image.labels, triplet, changed, shownBoxes), changed);
}

async function rename(item) {
  const shownBoxes = view.boxes;
  if (isTriplet(item)) {
    const [subject, object] = [item.subject, item.object].map((key) => boxByKey(shownBoxes, key).title);
    const predicate = await askName("predicates", `${subject} → ${object}`, cornersOf(item), item.predicate);
    if (predicate !== null) changeTriplet(item, { predicate }, shownBoxes);
  } else {
    const name = await askName("classes", `Class of ${item.title}`, item.corners, item.name);
    if (name !== null) edit(changeBox(addBox(view.image.labels, item), item.key, { name }));
  }
}

// `end` is "subject" or "object".
async function changeEnd(triplet, end) {
  const shownBoxes = view.boxes;
  const box = await askBox(`New ${end}`, boxByKey(shownBoxes, end === "subject" ? triplet.object : triplet.subject));
  if (box) changeTriplet(triplet, { [end]: box.key }, shownBoxes);
}

// The selection goes on to the next suggestion, so that A and Del work through the list.
function settle(suggestion, labels) {
  const place = suggestions().findIndex((item) => item.key === suggestion.key);
  const wasSelected = suggestion.key === view.selectedKey;
  edit(labels);
  if (wasSelected) select(suggestions()[place] ?? suggestions().at(-1));
}

function accept(suggestion) {
  settle(suggestion, acceptSuggestion(view.image.labels, suggestion, view.boxes));
}

function acceptAll() {
  edit(
    suggestions().reduce((labels, item) => acceptSuggestion(labels, item, view.boxes), view.image.labels),
    null,
  );
}

function remove(item) {
  const labels = isTriplet(item)
    ? deleteTriplet(view.image.labels, item, view.boxes)
    : deleteBox(view.image.labels, item);
  if (isSuggested(item)) settle(item, labels);
  else edit(labels, null);
}

function nudge(box, arrowKey, resizes) {
  const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[arrowKey];
  const by = direction.map((sign) => sign * Math.max(1, Math.round(NUDGE / picture.viewport.scale)));
  const corners = resizes ? resized(box.corners, [2, 3], by) : moved(box.corners, by);
  if (hasArea(corners)) edit(changeBox(view.image.labels, box.key, { corners }));
}

function stepSelection(by) {
  const items = listedItems();
  const place = items.findIndex((item) => item.key === view.selectedKey);
  select(items.at((place === -1 && by < 0 ? -1 : place + by) % items.length));
}

function setDone(done) {
  if (view.image.labels.done !== done) edit({ ...view.image.labels, done });
}

function goToNextToDo() {
  if (nextToDo()) goTo(nextToDo());
  else
    tell(
      view.image.done ? "All images are done. Train on them with `mmrel train --data`." : "All other images are done.",
    );
}

function finishImage() {
  setDone(true);
  goToNextToDo();
}

// Undo and redo go to the image that they change.
function showChanged(image) {
  if (image === view.image) draw();
  else goTo(image);
}

function moveThreshold(by) {
  $("threshold").stepUp(by);
  draw();
}

async function askImage() {
  const choices = session.images.map((image) => ({ text: image.name, value: image, note: image.done ? "✓ done" : "" }));
  const image = await picker.ask("Go to image", choices, { matchesWithin: true });
  if (image) goTo(image);
}

async function askVersion() {
  const { image } = view;
  const versions = await call("GET", `images/${image.key}/versions`);
  if (view.image !== image) return;
  if (!versions.length) return tell("This image has no earlier versions.");
  const choices = versions.map(({ time, labels, clashed }) => ({
    text: `${clashed ? "Clashed" : "Until"} ${new Date(1000 * time).toLocaleString([], { dateStyle: "short", timeStyle: "medium" })}`,
    note: `${counted(labels.boxes.length, "box", "boxes")}, ${counted(labels.triplets.length, "triplet")}`,
    value: labels,
  }));
  const labels = await picker.ask("Bring back an earlier version of this image", choices);
  if (labels) edit({ ...withNewKeys(labels), done: image.labels.done }, null);
}
