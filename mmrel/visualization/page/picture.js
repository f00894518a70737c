// An image with its boxes and triplets.
"use strict";

const MOST_WITH_WORDS = 12; // With more triplets in view, their predicates would hide the photo.
const TAGGED_SHARE = 0.15; // Of the image on the screen, at most this much goes under names.
const SMALL_AREA = 80 * 80; // Screen pixels. A name would hide much of such a box.
const MOST_DRAWN_AT_ONCE = 150; // Boxes and triplets. More take longer than a frame to draw.
const REST_MS = 120;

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
    this.viewport = new Viewport(svg, () => this.followViewport(), pans);
  }

  // Without a `url` the boxes are drawn on white.
  setImage(url, size, onerror = null) {
    fill(this.photo, url ? [make("image", { href: url, preserveAspectRatio: "none", onerror })] : []);
    fill(this.marks, []);
    this.viewport.showAll(size);
  }

  // A box also has a `title` and a `kind` for its style. Of boxes that share a key, the first has the name and arrows.
  draw(boxes, triplets) {
    this.boxes = boxes;
    this.triplets = triplets;
    if (this.isHeavy)
      this.redrawAfter(0); // Edits that come faster than it draws are drawn together.
    else this.redraw();
  }

  get isHeavy() {
    return this.boxes.length + this.triplets.length > MOST_DRAWN_AT_ONCE;
  }

  redrawAfter(milliseconds) {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.redraw(), milliseconds);
  }

  // Many marks are only stretched while the view moves, and drawn anew when it rests.
  followViewport() {
    if (!this.isHeavy || !this.drawnAt) return this.redraw();
    const [now, then] = [this.placePhoto(), this.drawnAt];
    const scale = (now[2] - now[0]) / (then[2] - then[0]);
    this.marks.setAttribute(
      "transform",
      `translate(${now[0]} ${now[1]}) scale(${scale}) translate(${-then[0]} ${-then[1]})`,
    );
    this.redrawAfter(REST_MS);
  }

  // Returns its rectangle on the screen.
  placePhoto() {
    const [x, y, right, bottom] = this.viewport.toScreen([0, 0, ...this.viewport.size]);
    for (const element of [this.paper, ...this.photo.children]) {
      for (const [name, value] of Object.entries({ x, y, width: right - x, height: bottom - y }))
        element.setAttribute(name, value);
    }
    return [x, y, right, bottom];
  }

  redraw() {
    const { viewport } = this;
    viewport.cancelRedraw();
    clearTimeout(this.timer);
    this.drawnAt = this.placePhoto();

    const placed = this.boxes.map((box) => ({ box, rect: viewport.toScreen(box.corners) }));
    const rects = new Map(placed.toReversed().map(({ box, rect }) => [box.key, rect]));
    const inView = placed.filter(({ rect }) => intersects(rect, [0, 0, ...viewport.screen]));
    inView.sort((a, b) => areaOf(b.rect) - areaOf(a.rect)); // Small boxes lie on top, where they can be reached.
    const outlines = inView.map(({ box, rect }) =>
      make(
        "g",
        { item: box, class: `box ${box.kind}`, colour: colourOf(box.name) },
        makeRect(rect, { class: "halo" }),
        makeRect(rect),
      ),
    );

    const placer = new TagPlacer(viewport.screen);
    const smallRects = inView.map(({ rect }) => rect).filter((rect) => areaOf(rect) < SMALL_AREA);
    const room = TAGGED_SHARE * Math.min(areaOf(this.drawnAt), areaOf([0, 0, ...viewport.screen]));
    const names = makeNames(
      inView.filter(({ box, rect }) => rects.get(box.key) === rect),
      smallRects,
      room,
      placer,
    );

    placer.taken.push(...smallRects); // A predicate is also in the list, so it gives way.
    const keysInView = new Set(inView.map(({ box }) => box.key));
    const near = this.triplets.filter((one) => keysInView.has(one.subject) || keysInView.has(one.object));
    const { arrows, tags } = makeArrows(this.triplets, rects, placer, near.length <= MOST_WITH_WORDS);

    this.marks.removeAttribute("transform");
    fill(this.marks, [...outlines, ...arrows, ...inPaintingOrder([...tags, ...names])]);
    this.afterDrawing();
  }
}

// A name keeps off `smallRects` if it can. If the names need more than `room`, only those that can are shown.
function makeNames(placedBoxes, smallRects, room, placer) {
  const areaOfName = (box) => tagWidth(box.title) * TAG_HEIGHT;
  const allFit = placedBoxes.reduce((sum, { box }) => sum + areaOfName(box), 0) <= room;
  let roomLeft = room;
  return placedBoxes.map(({ box, rect }) => {
    const places = placesForName(rect, box.title);
    const clear = places.filter((place) => isClear(place, smallRects));
    const isWanted = allFit || (clear.length > 0 && roomLeft > 0);
    if (isWanted) roomLeft -= areaOfName(box);
    const choices = isWanted && !allFit ? clear : [...clear, ...places];
    return placer.place(
      choices,
      box.title,
      { item: box, class: `name ${box.kind}`, colour: colourOf(box.name) },
      isWanted,
    );
  });
}

// Always touching a corner of the box, so that it is plain whose name it is. Outside is best.
function placesForName([x1, y1, x2, y2], text) {
  const width = tagWidth(text);
  const tops = [y1 - TAG_HEIGHT, y2, y1, y2 - TAG_HEIGHT];
  return tops.flatMap((top) => [x1, x2 - width].map((left) => [left, top, left + width, top + TAG_HEIGHT]));
}
