// The triplets as a graph, with one node for each key.
"use strict";

const LAYOUT_PUSHES = 4e6; // Each round pushes all pairs apart, so large graphs get fewer rounds.
const MOST_ROUNDS = 200;
const NODE_GAP = 10;

class Graph {
  constructor(svg) {
    this.svg = svg;
    this.nodes = [];
    this.triplets = [];
    this.viewport = new Viewport(svg, () => this.redraw());
  }

  draw(boxes, triplets) {
    const ends = new Set(triplets.flatMap((one) => [one.subject, one.object]));
    this.nodes = boxes.filter((box) => ends.delete(box.key)); // The first box of each key.
    this.triplets = triplets;
    this.laidOutFor = null;
    this.redraw();
  }

  redraw() {
    const { viewport, nodes } = this;
    if (this.laidOutFor !== viewport.screen) {
      this.laidOutFor = viewport.screen;
      viewport.showAll(viewport.screen.map((length) => Math.max(length - 2 * VIEW_MARGIN, 1)));
      this.places = layOut(nodes, this.triplets, viewport.size);
    }
    viewport.cancelRedraw();

    const rects = new Map(nodes.map((box, i) => [box.key, tagAround(viewport.toScreen(this.places[i]), box.title)]));
    const placer = new TagPlacer(viewport.screen);
    placer.taken.push(...rects.values());
    const { arrows, tags } = makeArrows(this.triplets, rects, placer, true);
    const names = nodes.map((box) =>
      makeTag(rects.get(box.key), box.title, { item: box, class: "tag node", colour: colourOf(box.name) }),
    );
    fill(this.svg, [...arrows, ...inPaintingOrder([...tags, ...names])]);
  }
}

// A point within `size` for each node. They start where the boxes are, so the graph resembles the picture.
function layOut(nodes, triplets, size) {
  const extent = nodes.reduce((most, box) => Math.max(most, box.corners[2], box.corners[3]), 1);
  const points = nodes.map((box, i) => {
    const [x, y] = centreOf(box.corners).map((value) => (value / extent) * Math.sqrt(nodes.length));
    return [x + Math.cos(i) / 9, y + Math.sin(i) / 9]; // Two boxes may share a centre.
  });
  const pointOf = new Map(nodes.map((box, i) => [box.key, points[i]]));
  const rounds = Math.min(MOST_ROUNDS, LAYOUT_PUSHES / nodes.length ** 2);

  const repulsion = (distance) => 0.02 / distance - (0.02 * distance) / points.length; // From afar it attracts.
  const spring = (distance) => 0.1 * (1 - distance);
  for (let round = 0; round < rounds; round++) {
    forEachPair(points.length, (i, j) => pushApart(points[i], points[j], repulsion));
    for (const one of triplets) pushApart(pointOf.get(one.subject), pointOf.get(one.object), spring);
  }

  const halfSizes = nodes.map((box) => [tagWidth(box.title) / 2, TAG_HEIGHT / 2]);
  stretch(points, halfSizes, size);
  for (let round = 0; round < rounds / 4; round++) separate(points, halfSizes, size);
  return points;
}

function forEachPair(count, visit) {
  for (let i = 0; i < count; i++) {
    for (let j = i + 1; j < count; j++) visit(i, j);
  }
}

// By `force(distance)` each, which pulls where it is negative.
function pushApart(a, b, force) {
  const dx = a[0] - b[0];
  const dy = a[1] - b[1];
  const distance = Math.sqrt(dx * dx + dy * dy) + 1e-3;
  const step = clamp(force(distance), -0.2, 0.2) / distance;
  a[0] += dx * step;
  a[1] += dy * step;
  b[0] -= dx * step;
  b[1] -= dy * step;
}

// Over the whole of `size`, unless the graph is too small to need it.
function stretch(points, halfSizes, size) {
  for (const axis of [0, 1]) {
    const values = points.map((point) => point[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    points.forEach((point, i) => {
      const fromMiddle = (2 * point[axis] - low - high) / Math.max(high - low, 1.5); // From -1 to 1.
      point[axis] = size[axis] / 2 + fromMiddle * (size[axis] / 2 - halfSizes[i][axis]);
    });
  }
}

// Moves overlapping names apart, along the axis that needs the shorter move.
function separate(points, halfSizes, size) {
  forEachPair(points.length, (i, j) => {
    const overlapAlong = (axis) =>
      halfSizes[i][axis] + halfSizes[j][axis] + NODE_GAP - Math.abs(points[i][axis] - points[j][axis]);
    const axis = overlapAlong(0) < overlapAlong(1) ? 0 : 1;
    if (overlapAlong(axis) <= 0) return;
    const step = (overlapAlong(axis) / 2) * (points[i][axis] < points[j][axis] ? -1 : 1);
    points[i][axis] = clamp(points[i][axis] + step, halfSizes[i][axis], size[axis] - halfSizes[i][axis]);
    points[j][axis] = clamp(points[j][axis] - step, halfSizes[j][axis], size[axis] - halfSizes[j][axis]);
  });
}
