// The viewer's controls. Only the current image is ever in the document, so the page is as quick with thousands.
"use strict";

const MOST_TRIPLETS = 500;

const picture = new Picture($("picture"));
const graph = new Graph($("graph"));
const timeline = new Timeline($("player"), $("ruler"), $("rows"));
let current = null; // An index into data.images, which holds the videos too.
let listed = []; // The indices that the filter leaves, in the chosen order.

const percent = (share) => (100 * share).toFixed(1);
const tableRow = (values, attributes = {}) => make("tr", attributes, ...values.map((value) => make("td", {}, value)));

function currentFilter() {
  const numberIn = (id) => ($(id).value === "" ? null : Number($(id).value));
  return {
    threshold: Number($("threshold").value),
    label: numberIn("class-filter"),
    predicate: numberIn("predicate-filter"),
    kind: $("outcome-filter").value || null,
  };
}

// `indices` point into `names`. The choice stays if it is still on offer.
function offerNames(select, indices, names) {
  const chosen = select.value;
  const sorted = [...indices].sort((a, b) => names[a].localeCompare(names[b]));
  fill(select, [new Option("all", ""), ...sorted.map((index) => new Option(names[index], index))]);
  select.value = sorted.some((index) => String(index) === chosen) ? chosen : "";
}

function showPredicates() {
  const counts = predicateCounts(currentFilter().threshold);
  offerNames($("predicate-filter"), counts.keys(), data.predicates);

  const rows = [...counts].map(([predicate, count]) => ({
    predicate,
    count,
    recall: count.hit / (count.hit + count.miss),
  }));
  const rank = ({ recall }) => (Number.isNaN(recall) ? 2 : recall); // Those that are never annotated come last.
  rows.sort((a, b) => rank(a) - rank(b) || b.count.miss - a.count.miss || b.count.false - a.count.false);
  const chosen = currentFilter().predicate;
  fill(
    $("recall").tBodies[0],
    rows.map(({ predicate, count, recall }) => {
      const onclick = () => {
        $("predicate-filter").value = predicate === chosen ? "" : predicate;
        applyFilter();
      };
      const cells = [
        data.predicates[predicate],
        count.hit,
        count.miss,
        count.false,
        Number.isNaN(recall) ? "" : percent(recall),
      ];
      return tableRow(cells, { onclick, class: predicate === chosen ? "chosen" : "" });
    }),
  );
}

function applyFilter({ fromStart = false } = {}) {
  showPredicates();
  const filter = currentFilter();
  const isNarrowed = filter.label !== null || filter.predicate !== null || filter.kind !== null;
  const summaries = data.images.map((image) => summaryOf(image, filter));
  const sortedBy = $("order").value;
  listed = [...summaries.keys()].filter((index) => !isNarrowed || summaries[index].hasAny);
  if (sortedBy) listed.sort((a, b) => summaries[b][sortedBy] - summaries[a][sortedBy]);

  fill(
    $("image"),
    listed.map((index) => {
      const counts = isTest ? `${SIGNS.miss}${summaries[index].miss} ${SIGNS.false}${summaries[index].false} · ` : "";
      return new Option(counts + data.images[index].name, index);
    }),
  );
  show(listed.includes(current) && !fromStart ? current : (listed[0] ?? null));
}

function show(index) {
  const entry = data.images[index];
  const [image, video] = entry?.url ? [undefined, entry] : [entry, null];
  document.body.classList.toggle("video", video !== null);
  timeline.show(video, currentFilter());
  if (index !== current && !video) {
    const preview = image?.preview === undefined ? index : image.preview;
    picture.setImage(preview === null ? null : `previews/${preview}.jpg`, image?.size ?? [1, 1]);
  }
  current = index;
  $("image").value = index;
  $("position").textContent = `${listed.indexOf(index) + 1} of ${listed.length}`;
  $("threshold-value").textContent = currentFilter().threshold.toFixed(2);

  const scene = image ? sceneOf(image, currentFilter()) : { boxes: [], triplets: [] };
  const triplets = scene.triplets.slice(0, MOST_TRIPLETS);
  const titles = new Map(scene.boxes.map((box) => [box.key, box.title]));
  picture.draw(scene.boxes, triplets);
  graph.draw(scene.boxes, triplets);
  fill(
    $("triplets"),
    triplets.map((one) => listItem(one, titles)),
  );
  $("status").textContent = statusText(entry, scene.triplets.length - triplets.length);
  light(null);
}

function statusText(image, leftOut) {
  if (data.images.length === 0) return "There are no images in these results.";
  if (!image) return "No image has such triplets at this score.";
  return leftOut ? `${counted(leftOut, "more triplet")} of this image are not shown. Raise the score, or filter.` : "";
}

function listItem(triplet, titles) {
  return make(
    "li",
    { item: triplet, tabindex: 0 },
    tripletWords(titles.get(triplet.subject), triplet.predicate, titles.get(triplet.object)),
    make("span", { class: "score" }, triplet.score?.toFixed(2) ?? ""),
    isTest ? make("b", { class: `outcome ${triplet.kind}` }, `${triplet.sign} ${triplet.kind}`) : "",
  );
}

function step(by) {
  if (listed.length) show(listed.at((listed.indexOf(current) + by) % listed.length));
}

function onKey(event) {
  if (event.target.matches("input, select, video") || event.ctrlKey || event.metaKey || event.altKey) return;
  const actions = {
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    g: () => $("swap").click(),
    "+": () => picture.viewport.zoomBy(1.5),
    "-": () => picture.viewport.zoomBy(1 / 1.5),
    0: () => picture.viewport.showAll(),
  };
  actions[event.key]?.();
}

// `predict` has applied its own threshold, so at first the page shows all that it kept.
function firstThreshold() {
  let lowest = data.threshold;
  for (const image of isTest ? [] : data.images) {
    for (const [, , , score] of image.triplets) lowest = Math.min(lowest, score);
  }
  return Math.floor(100 * lowest + 1e-6) / 100;
}

function start() {
  document.body.classList.toggle("test", isTest);
  $("box-legend").hidden = Boolean(data.images[0]?.given);
  $("threshold").value = firstThreshold();
  const boxRows = data.images.flatMap((image) => [...image.boxes, ...(image.truth?.boxes ?? [])]);
  offerNames($("class-filter"), new Set(boxRows.map((row) => row[4])), data.classes);
  fill(
    $("metrics"),
    Object.entries(data.metrics ?? {}).map(([name, value]) => tableRow([name, value > 1 ? value : percent(value)])),
  );

  $("threshold").oninput = () => show(current);
  for (const id of ["threshold", "class-filter", "predicate-filter", "outcome-filter"])
    $(id).onchange = () => applyFilter();
  $("order").onchange = () => applyFilter({ fromStart: true });
  $("image").onchange = () => show(Number($("image").value));
  $("player").onerror = () => {
    $("status").textContent = "This video cannot be played. The page needs its videos/ folder, and a browser with H.264.";
  };
  $("previous").onclick = () => step(-1);
  $("next").onclick = () => step(1);
  $("swap").onclick = () => document.body.classList.toggle("swapped");
  for (const type of ["mouseover", "focusin"]) document.addEventListener(type, (event) => light(itemAt(event.target)));
  document.onkeydown = onKey;
  applyFilter();
}

start();
