// Arrows and name tags, in screen pixels. A rectangle is [x1, y1, x2, y2].
"use strict";

const TAG_HEIGHT = 16;
const TAG_PADDING = 3;
const LONGEST_TAG = 32; // Letters. The lists have the whole name.
const ARROW_HEAD = 9;
const LANE = 6; // Between the arrows of one pair.

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "600 11px system-ui, sans-serif"; // As in shared.css.
const tagWidths = new Map();

const shortened = (text) => (text.length > LONGEST_TAG ? `${text.slice(0, LONGEST_TAG - 1)}…` : text);

function tagWidth(text) {
  if (!tagWidths.has(text)) tagWidths.set(text, ruler.measureText(shortened(text)).width + 2 * TAG_PADDING);
  return tagWidths.get(text);
}

function tagAround([x, y], text) {
  const halfWidth = tagWidth(text) / 2;
  return [x - halfWidth, y - TAG_HEIGHT / 2, x + halfWidth, y + TAG_HEIGHT / 2];
}

const isClear = (rect, others) => !others.some((other) => intersects(rect, other));

function makeRect([x1, y1, x2, y2], attributes = {}) {
  return make("rect", { x: x1, y: y1, width: x2 - x1, height: y2 - y1, ...attributes });
}

function makeTag(rect, text, attributes) {
  const words = make("text", { x: rect[0] + TAG_PADDING, y: rect[3] - 4 }, shortened(text));
  return make("g", attributes, makeRect(rect, { rx: 2 }), words);
}

// Keeps tags off each other. One that finds no room is `crowded`, and shows only while it is lit or selected.
class TagPlacer {
  constructor(screen) {
    this.screen = screen;
    this.taken = [];
  }

  // `choices` are rectangles, the best first. A tag that is not wanted is crowded in any case.
  // `companions` has the places of the crowded tags that show together with this one, and gains its place.
  place(choices, text, attributes, isWanted, companions = []) {
    const onScreen = choices.map((rect) => this.movedOnScreen(rect));
    const free = isWanted && onScreen.find((rect) => isClear(rect, this.taken));
    const rect = free || (onScreen.find((one) => isClear(one, companions)) ?? onScreen[0]);
    (free ? this.taken : companions).push(rect);
    return makeTag(rect, text, { ...attributes, class: `tag ${attributes.class} ${free ? "" : "crowded"}` });
  }

  movedOnScreen(rect) {
    const shift = [0, 1].map((axis) => clamp(0, -rect[axis], this.screen[axis] - rect[axis + 2]));
    return rect.map((value, i) => value + shift[i % 2]);
  }
}

// How far a line from a rectangle's centre runs inside it. `direction` has length 1.
function reachInside([x1, y1, x2, y2], [dx, dy]) {
  return Math.min(Math.abs((x2 - x1) / 2 / dx), Math.abs((y2 - y1) / 2 / dy)) || 0;
}

// From edge to edge if the rectangles lie apart, else from centre to centre.
// Returns the svg paths, and `at(share, aside)` for the points along and beside it.
function arrowBetween(from, to, lane) {
  const [start, end] = [centreOf(from), centreOf(to)];
  const length = Math.hypot(end[0] - start[0], end[1] - start[1]);
  const [dx, dy] = length > 0 ? [(end[0] - start[0]) / length, (end[1] - start[1]) / length] : [1, 0];
  const point = (along, aside = 0) => [
    start[0] + dx * along - dy * (aside + lane),
    start[1] + dy * along + dx * (aside + lane),
  ];

  let [tail, tip] = [reachInside(from, [dx, dy]), length - reachInside(to, [dx, dy])];
  if (tip - tail < ARROW_HEAD) [tail, tip] = [0, Math.max(length, 2 * ARROW_HEAD)];
  const shaft = `M${point(tail)}L${point(tip)}`;
  const head = `M${point(tip - ARROW_HEAD, -ARROW_HEAD / 2)}L${point(tip)}L${point(tip - ARROW_HEAD, ARROW_HEAD / 2)}`;
  return { shaft, head, at: (share, aside = 0) => point(tail + share * (tip - tail), aside) };
}

// On the arrow, or else beside it, and never on its head, which tells the direction.
function placesForPredicate(at, text) {
  const head = at(1)
    .concat(at(1))
    .map((value, i) => value + (i < 2 ? -ARROW_HEAD : ARROW_HEAD));
  const onShaft = [0.5, 0.35, 0.65, 0.2].map((share) => at(share));
  const beside = [1, -1, 2, -2].map((steps) => at(0.5, steps * (TAG_HEIGHT + LANE)));
  const places = [...onShaft, ...beside].map((point) => tagAround(point, text));
  const offHead = places.filter((rect) => !intersects(rect, head));
  return offHead.length ? offHead : places;
}

// For triplets with `subject` and `object` among the keys of `rects`, a `kind` for the style, and maybe a `sign`.
// Returns their arrows and their predicates' tags. Unless `withWords`, a tag shows only while it is lit.
function makeArrows(triplets, rects, placer, withWords) {
  const arrowsOfPair = new Map();
  const crowdedOfPair = new Map();
  const [arrows, tags] = [[], []];
  for (const triplet of triplets) {
    const [from, to] = [rects.get(triplet.subject), rects.get(triplet.object)];
    const pair = `${triplet.subject}\n${triplet.object}`;
    const earlier = arrowsOfPair.get(pair) ?? 0;
    arrowsOfPair.set(pair, earlier + 1);
    const span = [
      Math.min(from[0], to[0]),
      Math.min(from[1], to[1]),
      Math.max(from[2], to[2]),
      Math.max(from[3], to[3]),
    ];
    if (!intersects(span, [0, 0, ...placer.screen])) continue;

    const { shaft, head, at } = arrowBetween(from, to, LANE * (earlier + 0.5));
    const [cx, cy] = at(0.5);
    arrows.push(
      make(
        "g",
        { item: triplet, class: `edge ${triplet.kind}` },
        make("path", { d: shaft + head, class: "halo" }),
        make("path", { d: shaft, class: "shaft" }),
        make("path", { d: head }),
        make("circle", { cx, cy, r: 3 }),
      ),
    );
    const text = triplet.sign ? `${triplet.sign} ${triplet.predicate}` : triplet.predicate;
    const bothWays = [triplet.subject, triplet.object].sort().join("\n");
    if (!crowdedOfPair.has(bothWays)) crowdedOfPair.set(bothWays, []);
    const attributes = { item: triplet, class: `predicate ${triplet.kind}` };
    tags.push(placer.place(placesForPredicate(at, text), text, attributes, withWords, crowdedOfPair.get(bothWays)));
  }
  return { arrows, tags };
}

// Crowded tags come last, so that they lie on top when they show.
const inPaintingOrder = (tags) =>
  tags.sort((a, b) => a.classList.contains("crowded") - b.classList.contains("crowded"));
