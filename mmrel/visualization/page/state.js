// The results, and the user's changes to them. Names only ever reach the page as text.
const data = JSON.parse(document.getElementById("data").textContent);
const storageKey = (index) => `mmrel:${data.id}:${index}`;

function stored(key) {
  try { return JSON.parse(localStorage.getItem(key)); } catch { return null; }
}

function store(key, value) {
  try {
    if (value === null) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify(value));
    return true;
  } catch { return false; }
}

// For each changed image, {triplets, removed}. Each has a key of its own, so two tabs do not undo each other.
const edits = data.images.map((_, index) => stored(storageKey(index)));

function tripletsOf(index) {
  return edits[index]?.triplets ?? data.images[index].triplets.map(([s, p, o, score, right]) => (
    { s, o, score, predicate: data.predicates[p], outcome: data.metrics ? (right ? "hit" : "false") : "" }));
}

// After a test, the annotated boxes follow the predicted ones.
function missesOf(index, threshold) {
  const { truth, boxes } = data.images[index];
  return (truth?.triplets ?? []).filter((row) => row[3] < threshold).map(([s, p, o]) => (
    { s: s + boxes.length, o: o + boxes.length, score: null, predicate: data.predicates[p], outcome: "miss" }));
}

function boxesOf(index) {
  const { boxes, truth } = data.images[index], removed = new Set(edits[index]?.removed);
  return [boxes, truth?.boxes ?? []].flatMap((rows, annotated) => {
    const totals = new Map(), seen = new Map();
    for (const row of rows) totals.set(row[4], (totals.get(row[4]) ?? 0) + 1);
    return rows.map(([x1, y1, x2, y2, label, score], row) => {
      seen.set(label, (seen.get(label) ?? 0) + 1);
      const name = data.classes[label] + (totals.get(label) > 1 ? ` ${seen.get(label)}` : "");
      const id = row + annotated * boxes.length;
      return { id, x1, y1, x2, y2, label, score, name, annotated, removed: removed.has(id) };
    });
  });
}

// What the slider leaves of an image. A triplet keeps its boxes.
function keptOf(index, threshold) {
  const triplets = tripletsOf(index).filter((one) => one.score >= threshold).concat(missesOf(index, threshold));
  const ends = new Set(triplets.flatMap((one) => [one.s, one.o]));
  const shown = (box) => ends.has(box.id) || (box.annotated ? !data.predicates.length : box.score >= threshold);
  return { triplets, boxes: boxesOf(index).filter((box) => !box.removed && shown(box)) };
}

function allPredicates() {
  return [...new Set(data.predicates.concat(edits.flatMap((edit) => edit?.triplets.map((one) => one.predicate) ?? [])))];
}

function nativeFile(indices, threshold) {
  const file = { info: {}, images: [], annotations: [], categories: [], rel_annotations: [], rel_categories: [] };
  const idOf = (table, name) => {
    if (!table.some((row) => row.name === name)) table.push({ id: table.length + 1, name });
    return table.find((row) => row.name === name).id;
  };
  for (const index of indices) {
    const { name, size } = data.images[index], { boxes, triplets } = keptOf(index, threshold), ids = new Map();
    const image_id = file.images.length + 1;
    file.images.push({ id: image_id, file_name: name, width: size[0], height: size[1] });
    for (const box of boxes) {
      const bbox = [box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1].map((value) => +value.toFixed(2));
      ids.set(box.id, file.annotations.length + 1);
      const category_id = idOf(file.categories, data.classes[box.label]);
      file.annotations.push({ id: ids.get(box.id), image_id, category_id, bbox, area: bbox[2] * bbox[3], iscrowd: 0 });
    }
    for (const { s, predicate, o } of triplets) {
      const id = file.rel_annotations.length + 1, predicate_id = idOf(file.rel_categories, predicate);
      file.rel_annotations.push({ id, image_id, subject_id: ids.get(s), predicate_id, object_id: ids.get(o) });
    }
  }
  return file;
}
