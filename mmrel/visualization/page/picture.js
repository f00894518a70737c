// An image with its boxes and triplets.
"use strict";

const MOST_WITH_WORDS = 12;  // With more triplets in view, their predicates would hide the photo.
const TAGGED_SHARE = 0.12;  // Of the image on the screen, at most this much goes under names.
const SMALL_AREA = 80 * 80;  // Screen pixels. A name would hide much of such a box.

class Picture {
  // `afterDrawing` is called whenever the elements are new.
  constructor(svg, { pans, afterDrawing = () => {} } = {}) {
    this.afterDrawing = afterDrawing;
    this.boxes = [];
    this.triplets = [];
    this.paper = make("rect", { fill: "white" });
    this.photo = make("g");
    this.marks = make("g", { class: "marks" });
    svg.prepend(this.paper, this.photo, this.marks);
    this.viewport = new Viewport(svg, () => this.redraw(), pans);
  }

  // Without a `url` the boxes are drawn on white.
  setImage(url, size, onerror = null) {
    fill(this.photo, url ? [make("image", { href: url, preserveAspectRatio: "none", onerror })] : []);
    this.viewport.showAll(size);
  }

  // A box also has a `title` and a `kind` for its style. Of boxes that share a key, the first has the name and arrows.
  draw(boxes, triplets) {
    this.boxes = boxes;
    this.triplets = triplets;
    this.redraw();
  }

  redraw() {
    const { viewport } = this;
    viewport.cancelRedraw();
    const [x1, y1, x2, y2] = viewport.toScreen([0, 0, ...viewport.size]);
    for (const element of [this.paper, ...this.photo.children]) {
      for (const [name, value] of Object.entries({ x: x1, y: y1, width: x2 - x1, height: y2 - y1 })) element.setAttribute(name, value);
    }

    const screen = [0, 0, ...viewport.screen];
    const placed = this.boxes.map((box) => ({ box, rect: viewport.toScreen(box.corners) }));
    const rects = new Map(placed.toReversed().map(({ box, rect }) => [box.key, rect]));
    const inView = placed.filter(({ rect }) => intersects(rect, screen));
    const largestFirst = inView.sort((a, b) => areaOf(b.rect) - areaOf(a.rect));  // Small ones on top can be reached.
    const outlines = largestFirst.map(({ box, rect }) => make("g",
      { item: box, class: `box ${box.kind}`, colour: colourOf(box.name) }, makeRect(rect, { class: "halo" }), makeRect(rect)));

    const placer = new TagPlacer(viewport.screen);
    const smallRects = inView.map(({ rect }) => rect).filter((rect) => areaOf(rect) < SMALL_AREA);
    let room = TAGGED_SHARE * Math.min(x2 - x1, screen[2]) * Math.min(y2 - y1, screen[3]);
    const names = largestFirst.filter(({ box, rect }) => rects.get(box.key) === rect).map(({ box, rect }) => {
      const attributes = { item: box, class: `name ${box.kind}`, colour: colourOf(box.name) };
      room -= tagWidth(box.title) * TAG_HEIGHT;
      const places = placesForName(rect, box.title);
      return placer.place(room >= 0 ? clearestFirst(places, smallRects) : places, box.title, attributes, room >= 0);
    });
    const keysInView = new Set(inView.map(({ box }) => box.key));
    const near = this.triplets.filter((one) => keysInView.has(one.subject) || keysInView.has(one.object));
    const { arrows, tags } = makeArrows(this.triplets, rects, placer, near.length <= MOST_WITH_WORDS);

    fill(this.marks, [...outlines, ...arrows, ...inPaintingOrder([...tags, ...names])]);
    this.afterDrawing();
  }
}

// Always touching a corner of the box, so that it is plain whose name it is. Outside is best.
function placesForName([x1, y1, x2, y2], text) {
  const width = tagWidth(text);
  const tops = [y1 - TAG_HEIGHT, y2, y1, y2 - TAG_HEIGHT];
  return tops.flatMap((top) => [x1, x2 - width].map((left) => [left, top, left + width, top + TAG_HEIGHT]));
}

function clearestFirst(places, rects) {
  const coversAny = (place) => rects.some((rect) => intersects(place, rect));
  return [...places.filter((place) => !coversAny(place)), ...places.filter(coversAny)];
}
