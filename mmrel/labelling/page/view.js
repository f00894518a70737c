// What the page shows, and drawing it.
"use strict";

const view = {
  image: null, // The one in the header.
  isReady: false, // Whether its labels have come.
  boxes: [], // Labelled and suggested, each with its `title` and `kind`.
  triplets: [],
  selectedKey: null,
};
const picker = new Picker();
const picture = new Picture($("picture"), { pans: (event) => isPanning(event), afterDrawing: drawSelection });
let session = null;
let guesser = null; // Without a model it stays null.

const isSuggested = (item) => item.kind === "suggested";
const itemByKey = (key) => [...view.boxes, ...view.triplets].find((item) => item.key === key) ?? null;
const selected = () => itemByKey(view.selectedKey);
const suggestions = () => [...view.triplets, ...view.boxes].filter(isSuggested);
const labelled = (items) => items.filter((item) => !isSuggested(item));
const listedItems = () => [...suggestions(), ...labelled(view.triplets), ...labelled(view.boxes)];

function tell(message) {
  $("message").textContent = message;
}

async function goTo(image) {
  picker.close(null);
  Object.assign(view, { image, isReady: false, selectedKey: null });
  history.replaceState(null, "", `#${image.key}`);
  tell("");
  drawHeader();
  const failure = await session.load(image).then(
    () => null,
    (error) => error,
  );
  if (view.image !== image) return;

  view.isReady = Boolean(image.labels);
  if (failure) tell(failure.message);
  const onerror = () => view.image === image && tell(`${image.name} cannot be shown: the file is missing or damaged.`);
  picture.setImage(view.isReady ? `images/${image.key}/photo` : null, image.size ?? [1, 1], onerror);
  $("lists").scrollTop = 0;
  draw();
  if (neighbour(1)) new Image().src = `images/${neighbour(1).key}/photo`;
}

function neighbour(by) {
  return session.images[session.images.indexOf(view.image) + by];
}

// The next image that is not done, from the start if need be.
function nextToDo() {
  const place = session.images.indexOf(view.image);
  return (
    session.images.find((image, i) => i > place && !image.done) ??
    session.images.find((image, i) => i < place && !image.done)
  );
}

function edit(labels, selectedKey = view.selectedKey) {
  session.edit(view.image, labels);
  view.selectedKey = selectedKey;
  draw();
}

function select(item) {
  view.selectedKey = item?.key ?? null;
  drawSelection();
  drawButtons();
  revealSelection();
}

// Around the item, or around both boxes of a triplet.
function cornersOf(item) {
  if (!isTriplet(item)) return item.corners;
  const [a, b] = [item.subject, item.object].map((key) => boxByKey(view.boxes, key).corners);
  return a.map((value, i) => (i < 2 ? Math.min : Math.max)(value, b[i]));
}

function revealSelection() {
  document.querySelector("li.selected")?.scrollIntoView({ block: "nearest" });
  if (selected()) picture.viewport.reveal(cornersOf(selected()));
}

function draw() {
  const labels = view.isReady ? view.image.labels : { boxes: [], triplets: [], rejected: { boxes: [], triplets: [] } };
  if (view.isReady) guesser?.want(view.image, nextToDo());
  const guesses = view.isReady && guesser ? guesser.guesses : NO_GUESSES;
  const open = openSuggestions(labels, guesses, Number($("threshold").value));
  const ofKind = (items, kind) => items.map((item) => ({ ...item, kind: item.crowd ? "crowd" : kind }));
  view.boxes = titled([...ofKind(labels.boxes, "label"), ...ofKind(open.boxes, "suggested")]);
  view.triplets = [...ofKind(labels.triplets, "label"), ...ofKind(open.triplets, "suggested")];

  drawHeader();
  drawSaving();
  drawLists(labels.rejected);
  $("model-status").textContent = modelStatus(open.leftOut);
  picture.draw(view.boxes, view.triplets);
  light(null);
  drawSelection();
  drawButtons();
}

function modelStatus(leftOut) {
  if (!guesser || guesser.status) return guesser?.status ?? "";
  if (leftOut) return `${leftOut} more follow as these are settled.`;
  if (!guesser.guesses.detects && view.boxes.length < 2)
    return "This model relates boxes and finds none. Draw them, or start with --detector.";
  const hasWeakerOnes = guesser.guesses.triplets.some((one) => one.score < Number($("threshold").value));
  if (hasWeakerOnes && !view.triplets.some(isSuggested))
    return "No triplet is open at this score. Press [ for weaker ones.";
  return suggestions().length ? "" : "None are open at this score.";
}

function drawHeader() {
  const { image } = view;
  const doneCount = session.images.reduce((count, one) => count + one.done, 0);
  $("image-name").textContent = image.name;
  $("position").textContent = `${session.images.indexOf(image) + 1} of ${session.images.length} · ${image.split}`;
  $("state").textContent = image.done ? "✓ Done" : "To do";
  $("state").classList.toggle("is-done", image.done);
  Object.assign($("progress-bar"), { value: doneCount, max: session.images.length });
  $("progress").textContent = `${doneCount} of ${session.images.length} done`;
  $("threshold-value").textContent = Number($("threshold").value).toFixed(2);
}

function drawSaving() {
  const { failure, unsaved } = session;
  const file = view.image?.file;
  $("saving").textContent = failure ? "Not saved" : unsaved.size ? "Saving…" : "Saved";
  $("saving").title = file ? `in ${file.name}` : "";
  $("saving").classList.toggle("failed", Boolean(failure));
  $("failure").textContent =
    failure &&
    `Not saved: ${failure} Keep this page open: it holds the edits of ${counted(unsaved.size, "image")}, and keeps trying.`;
  $("file-note").textContent = file?.awaits_relations
    ? `${file.name} has no triplets yet, so all its images are trained on. From its first triplet on, only those marked as done are.`
    : "";
}

function drawLists(rejected) {
  const titles = new Map(view.boxes.map((box) => [box.key, box.title]));
  const lists = { suggestions: suggestions(), triplets: labelled(view.triplets), boxes: labelled(view.boxes) };
  for (const [id, items] of Object.entries(lists)) {
    const list = $(id);
    const wordsOf = (item) =>
      isTriplet(item) ? [titles.get(item.subject), item.predicate, titles.get(item.object)] : [item.title];
    const content = JSON.stringify(items.map((item) => [wordsOf(item), item.score, item.kind]));
    if (content === list.drawnContent)
      items.forEach((item, i) => {
        list.children[i].item = item;
      }); // Most edits change one list.
    else
      fill(
        list,
        items.map((item) => itemRow(item, wordsOf(item))),
      );
    list.drawnContent = content;
    $(`${id}-count`).textContent = items.length;
  }

  fill($("rejected"), [
    ...rejected.triplets.map((one) =>
      rejectedRow("triplets", one, tripletWords(one.subject.name, one.predicate, one.object.name)),
    ),
    ...rejected.boxes.map((one) => rejectedRow("boxes", one, make("span", { class: "words" }, one.name))),
  ]);
  $("rejected-count").textContent = $("rejected").children.length;
}

function itemRow(item, words) {
  return make(
    "li",
    { item, class: item.kind },
    isTriplet(item) ? tripletWords(...words) : make("span", { class: "words", colour: colourOf(item.name) }, ...words),
    make("span", { class: "score" }, isSuggested(item) ? item.score.toFixed(2) : item.crowd ? "crowd" : ""),
    isSuggested(item) ? make("button", { class: "accept", title: "Accept (A)", tabindex: -1 }, "✓") : "",
    make("button", { class: "delete", title: isSuggested(item) ? "Reject (Del)" : "Delete (Del)", tabindex: -1 }, "✕"),
  );
}

function rejectedRow(table, entry, words) {
  const onclick = (event) => event.detail <= 1 && view.isReady && edit(unreject(view.image.labels, table, entry));
  return make("li", {}, words, make("button", { onclick, title: "Let the model suggest this again" }, "Allow"));
}

function drawSelection() {
  const item = selected();
  mark("near-selected", item);
  for (const element of document.querySelectorAll(".selected, .near-selected")) {
    element.classList.toggle("selected", element.item.key === item?.key);
  }
  drawHandles(item && !isTriplet(item) && !isSuggested(item) ? item.corners : null);
}
