// The picture and the graph. An element's `ends` are the boxes that it stands for, and its `triplet` the triplet.
const SHAPES = new Set(["g", "rect", "text", "path", "image"]);
const MOST_IN_GRAPH = 30, MOST_ARROWS = 200;

function make(tag, attributes = {}, ...children) {
  const node = SHAPES.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on") || name === "ends" || name === "triplet") node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const colourOf = (label) => `color: hsl(${(209 + label * 137.5) % 360} 85% 38%)`;

function group(box, kind, onPick, shape) {
  return make("g", { class: kind, style: colourOf(box.label), ends: [box.id], onclick: () => onPick(box.id) }, shape);
}

function edge(triplet, [x1, y1], [x2, y2], head, trim, labelled, line = 0) {
  const length = Math.hypot(x2 - x1, y2 - y1) || 1, [dx, dy] = [(x2 - x1) / length, (y2 - y1) / length];
  const at = (along, aside) => [x1 + dx * along - dy * aside, y1 + dy * along + dx * aside];
  const [start, end] = [Math.min(trim, length / 4), length - Math.min(trim, length / 4)], lane = head / 3;
  const d = `M${at(start, lane)}L${at(end, lane)}M${at(end - head, lane - head / 2)}L${at(end, lane)}L${at(end - head, lane + head / 2)}`;
  const [x, y] = at(length * 0.42, lane), style = triplet.outcome ? "" : `color: ${labelled ? "#566070" : "#ffb400"}`;
  const words = labelled ? [make("text", { x, y: y + 12 * line }, triplet.predicate)] : [];
  return make("g", { class: `edge ${triplet.outcome}`, style, ends: [triplet.s, triplet.o], triplet }, make("path", { d }), ...words);
}

function drawPicture(svg, index, boxes, triplets, onPick) {
  const { size: [width, height], preview = index } = data.images[index], letters = Math.max(width, height) / (boxes.length > 15 ? 75 : 52);
  const centres = new Map(boxes.map((box) => [box.id, [(box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2]]));
  const area = (box) => (box.x2 - box.x1) * (box.y2 - box.y1);
  const taken = [], placeName = (box) => {  // In the box's corner, or on the first free line below it.
    const length = box.name.length * letters * 0.62, x = Math.max(Math.min(box.x1 + letters / 4, width - length), 0);
    const covered = (y) => taken.some((other) => Math.abs(other.y - y) < letters && x < other.end && other.x < x + length);
    const lines = [1, -0.2, 2.1, 3.2].map((line) => box.y1 + line * letters).filter((y) => y > 0.9 * letters && y < height);
    const y = lines.find((line) => !covered(line)) ?? box.y1 + letters;
    taken.push({ x, y, end: x + length });
    return { x, y };
  };
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.replaceChildren(
    preview === null ? make("rect", { width, height, fill: "white" })
      : make("image", { href: `previews/${preview}.jpg`, width, height, preserveAspectRatio: "none" }),
    ...[...boxes].sort((a, b) => area(b) - area(a)).map((box) => group(  // Small boxes on top, where they can be reached.
      box, box.annotated ? "box annotated" : "box", onPick,
      make("rect", { x: box.x1, y: box.y1, width: box.x2 - box.x1, height: box.y2 - box.y1 }))),
    ...triplets.slice(0, MOST_ARROWS).map((one) => edge(one, centres.get(one.s), centres.get(one.o), letters * 0.7, 0, false)),
    ...boxes.map((box) => group(box, box.annotated ? "name annotated" : "name", onPick,
      make("text", { ...placeName(box), "font-size": letters }, box.name))));
}

// Springs along the edges and repulsion between all nodes, from where the boxes are.
function layOut(nodes, triplets) {
  const scale = Math.max(1, ...nodes.map((box) => Math.max(box.x2, box.y2))) / 2;
  const at = new Map(nodes.map((box, i) => [box.id, [(box.x1 + box.x2) / scale + Math.cos(i) / 9, (box.y1 + box.y2) / scale + Math.sin(i) / 9]]));
  const push = (a, b, force) => {
    const [dx, dy] = [a[0] - b[0], a[1] - b[1]], length = Math.hypot(dx, dy) + 1e-3, step = Math.max(-0.2, Math.min(0.2, force(length))) / length;
    a[0] += dx * step; a[1] += dy * step; b[0] -= dx * step; b[1] -= dy * step;
  };
  const points = [...at.values()];
  for (let round = 0; round < 200; round++) {
    points.forEach((a, i) => points.slice(i + 1).forEach((b) => push(a, b, (length) => 0.02 / length - 0.02 * length / points.length)));
    for (const one of triplets) push(at.get(one.s), at.get(one.o), (length) => 0.1 * (1 - length));
  }
  [[240, 180], [170, 150]].forEach(([middle, reach], axis) => {
    const values = points.map((point) => point[axis]), [low, high] = [Math.min(...values), Math.max(...values)];
    for (const point of points) point[axis] = middle + (2 * point[axis] - low - high) / Math.max(high - low, 1.5) * reach;
  });
  return at;
}

function drawGraph(svg, boxes, triplets, onPick) {
  triplets = triplets.slice(0, MOST_IN_GRAPH);
  const nodes = boxes.filter((box) => triplets.some((one) => one.s === box.id || one.o === box.id)), at = layOut(nodes, triplets);
  svg.replaceChildren(
    ...triplets.map((one, i) => edge(one, at.get(one.s), at.get(one.o), 8, 22, true,
      triplets.slice(0, i).filter((other) => other.s === one.s && other.o === one.o).length)),
    ...nodes.map((box) => group(box, "node", onPick,
      make("text", { x: at.get(box.id)[0], y: at.get(box.id)[1] }, box.name))));
}
