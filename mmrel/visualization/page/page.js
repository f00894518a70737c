// The controls. Only the current image is ever in the document, so the page is as quick with thousands.
const $ = (id) => document.getElementById(id);
const MOST_LISTED = 500;
const view = { index: 0, threshold: null, ...stored(storageKey("view")) };
let visible = [], changing = null, unstored = false;
const undoSteps = [];

const threshold = () => +$("threshold").value;
const percent = (value) => (100 * value).toFixed(1);
const row = (cell, values) => make("tr", {}, ...values.map((value) => make(cell, {}, String(value))));

function fill(select, options) {
  const chosen = select.value;
  select.replaceChildren();
  for (const [value, text] of options) select.append(make("option", { value }, text));
  if (options.some(([value]) => String(value) === chosen)) select.value = chosen;
}

function filtered(index) {
  const label = $("class-filter").value, predicate = $("predicate-filter").value, kept = keptOf(index, threshold());
  const wanted = new Set(kept.boxes.filter((box) => !label || box.label === +label).map((box) => box.id));
  const triplets = kept.triplets.filter((one) => (!predicate || one.predicate === predicate) && (wanted.has(one.s) || wanted.has(one.o)));
  const ends = new Set(triplets.flatMap((one) => [one.s, one.o]));
  return { triplets, boxes: kept.boxes.filter((box) => ends.has(box.id) || (!predicate && wanted.has(box.id))) };
}

function listImages() {
  const any = $("class-filter").value || $("predicate-filter").value;
  visible = data.images.map((_, index) => index).filter((index) => !any || filtered(index).boxes.length);
  fill($("image"), visible.map((index) => [index, data.images[index].name]));
  show(visible.includes(view.index) || !visible.length ? view.index : visible[0]);
}

function listPredicates() {
  const names = allPredicates().sort().map((name) => [name, name]);
  fill($("predicate-filter"), [["", "all"], ...names]);
  fill($("known-predicates"), names);
  $("changed-count").textContent = edits.filter(Boolean).length;
}

function show(index) {
  if (index !== view.index) stopChanging();
  view.index = index;
  store(storageKey("view"), view);
  $("image").value = index;
  $("position").textContent = `${visible.indexOf(index) + 1} of ${visible.length}`;
  $("threshold-value").textContent = threshold().toFixed(2);
  $("undo").disabled = !undoSteps.length;
  if (!data.images.length) return;
  const { boxes, triplets } = filtered(index), all = boxesOf(index), present = all.filter((box) => !box.removed);
  drawPicture($("picture"), index, boxes, triplets, pick);
  drawGraph($("graph"), boxes, triplets, pick);
  $("triplets").replaceChildren(...triplets.slice(0, MOST_LISTED).map((one) => listItem(one, all)));
  if (triplets.length > MOST_LISTED) $("triplets").append(`Raise the score or filter to see ${triplets.length - MOST_LISTED} more.`);
  if (!triplets.length) $("triplets").append("No triplets here.");
  for (const end of ["subject", "object"]) fill($(end), [["", end], ...present.map((box) => [box.id, box.name])]);
  $("boxes").replaceChildren(...present.map((box) => make("li", { ends: [box.id] },
    make("span", { class: "words" }, box.name), make("button", { onclick: () => removeBox(box.id) }, "Remove"))));
  light(null);
}

function listItem(one, boxes) {
  const words = make("span", { class: "words" }, `${boxes[one.s].name} `, make("b", {}, one.predicate), ` ${boxes[one.o].name}`);
  const score = make("span", { class: "score" }, one.score === null ? "" : one.byUser ? "yours" : one.score.toFixed(2));
  const rest = data.metrics ? [make("b", { class: one.outcome }, one.outcome)] : [
    make("button", { class: "change", onclick: () => startChanging(one) }, "Change"),
    make("button", { class: "delete", onclick: () => edit((now) => ({ ...now, triplets: without(now.triplets, one) })) }, "Delete")];
  return make("li", { ends: [one.s, one.o], triplet: one, tabindex: 0 }, words, score, ...rest);
}

// Pointing at a triplet lights it and its two boxes; at a box or node, the box and its triplets.
function light(target) {
  const source = target?.closest("g, li"), ends = source?.ends;
  document.body.classList.toggle("pointing", Boolean(ends));
  for (const node of document.querySelectorAll("g, li")) {
    const lit = ends && (source.triplet && node.triplet ? node.triplet === source.triplet : node.ends.some((id) => ends.includes(id)));
    node.classList.toggle("lit", Boolean(lit));
    node.classList.toggle("picked", !node.triplet && [$("subject").value, $("object").value].includes(String(node.ends[0])));
  }
}

function pick(id) {
  if (data.metrics) return;
  if ($("subject").value && !$("object").value && $("subject").value !== String(id)) {
    $("object").value = id;
    $("predicate").focus();
  } else [$("subject").value, $("object").value] = [id, ""];
  light(null);
}

const without = (triplets, gone) => triplets.filter((one) => !(gone && one.s === gone.s && one.o === gone.o && one.predicate === gone.predicate));

function setEdit(index, value) {
  edits[index] = value;
  const kept = store(storageKey(index), value);
  unstored ||= !kept;
  $("status").textContent = unstored ? "This browser cannot keep your changes over a reload. Save them before you leave." : "";
  stopChanging();
  listPredicates();
  show(index);
}

function edit(change) {
  undoSteps.push([view.index, edits[view.index]]);
  setEdit(view.index, change({ triplets: tripletsOf(view.index), removed: edits[view.index]?.removed ?? [] }));
}

function removeBox(id) {
  edit((now) => ({ triplets: now.triplets.filter((one) => one.s !== id && one.o !== id), removed: [...now.removed, id] }));
}

function startChanging(one) {
  changing = one;
  [$("subject").value, $("predicate").value, $("object").value] = [one.s, one.predicate, one.o];
  [$("submit").textContent, $("cancel").hidden] = ["Change", false];
  $("predicate").select();
}

function stopChanging() {
  changing = null;
  $("add").reset();
  [$("submit").textContent, $("cancel").hidden] = ["Add", true];
}

function submit(event) {
  event.preventDefault();
  const predicate = $("predicate").value.trim().replace(/\s+/g, " ");
  const one = { s: +$("subject").value, o: +$("object").value, predicate, score: 1, outcome: "", byUser: true };
  if (one.s === one.o || !predicate) $("status").textContent = "A triplet needs two different boxes and a predicate.";
  else edit((now) => ({ ...now, triplets: [one, ...without(without(now.triplets, changing), one)] }));
}

function save() {
  const indices = data.images.map((_, index) => index).filter((index) => edits[index] || !$("only-changed").checked);
  const file = nativeFile(indices, threshold());
  make("a", { href: URL.createObjectURL(new Blob([JSON.stringify(file)], { type: "application/json" })), download: "train.json" }).click();
  unstored = false;
  $("status").textContent = `Saved ${file.images.length} images with ${file.rel_annotations.length} triplets from score ${threshold()} up. `
    + "Move train.json into the folder of the photos, and pass that folder to mmrel train --data.";
}

function showRecall() {
  const counts = data.predicates.map(() => ({ annotated: 0, hits: 0, wrong: 0 })), least = threshold();
  for (const { triplets, truth } of data.images) {
    for (const [, p] of truth.triplets) counts[p].annotated++;
    for (const [, p, , score, right] of triplets) if (score >= least) counts[p][right ? "hits" : "wrong"]++;
  }
  const rows = counts.map((count, p) => [data.predicates[p], count.hits, count.annotated - count.hits, count.wrong, count.annotated ? percent(count.hits / count.annotated) : ""]);
  $("recall").replaceChildren(row("th", ["Predicate", "Hits", "Misses", "False", "Recall, %"]),
    ...rows.filter((cells) => cells[1] + cells[2] + cells[3]).sort((a, b) => b[1] + b[2] - a[1] - a[2]).map((cells) => row("td", cells)));
}

function step(by) {
  if (visible.length) show(visible[(Math.max(visible.indexOf(view.index), 0) + by + visible.length) % visible.length]);
}

function start() {
  const lowest = data.images.reduce((low, image) => image.triplets.reduce((least, one) => Math.min(least, one[3]), low), data.threshold);
  $("threshold").value = view.threshold ?? (data.metrics ? data.threshold : Math.floor(100 * lowest) / 100);
  document.body.classList.toggle("test", Boolean(data.metrics));
  const used = new Set(data.images.flatMap((image) => image.boxes.concat(image.truth?.boxes ?? []).map((box) => box[4])));
  fill($("class-filter"), [["", "all"], ...[...used].map((label) => [label, data.classes[label]]).sort((a, b) => a[1].localeCompare(b[1]))]);
  if (data.metrics) {
    $("metrics").append(...Object.entries(data.metrics).map(([name, value]) => row("td", [name, value > 1 ? value : percent(value)])));
    showRecall();
  }
  if (!data.images.length) $("status").textContent = "There are no images in these results.";
  $("threshold").oninput = () => { view.threshold = threshold(); show(view.index); if (data.metrics) showRecall(); };
  $("threshold").onchange = $("class-filter").onchange = $("predicate-filter").onchange = listImages;
  $("image").onchange = () => show(+$("image").value);
  [$("previous").onclick, $("next").onclick] = [() => step(-1), () => step(1)];
  [$("add").onsubmit, $("cancel").onclick, $("save").onclick] = [submit, stopChanging, save];
  $("undo").onclick = () => setEdit(...undoSteps.pop());
  for (const type of ["mouseover", "focusin"]) document.addEventListener(type, (event) => light(event.target));
  document.onkeydown = ({ key, target }) => { if (!target.matches("input, select") && key.match(/^Arrow(Left|Right)/)) step(key === "ArrowLeft" ? -1 : 1); };
  window.onbeforeunload = () => unstored || undefined;
  window.onstorage = () => { edits.forEach((_, index) => { edits[index] = stored(storageKey(index)); }); listPredicates(); };
  listPredicates();
  listImages();
}

start();
