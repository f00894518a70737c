// Zooming and panning of an svg element. What is drawn in it is in screen pixels, so that text keeps its size.
"use strict";

const MOST_ZOOM = 40;
const VIEW_MARGIN = 20; // Room for the names of boxes at the top, and for handles at the edges.

class Viewport {
  // `redraw` is called after every change. A drag pans if `pans` says so of its first event.
  constructor(svg, redraw, pans = () => true) {
    this.svg = svg;
    this.redraw = redraw;
    this.size = [1, 1];
    this.centre = [0.5, 0.5];
    this.zoom = 1;
    this.measure();
    new ResizeObserver(() => {
      this.measure();
      redraw();
    }).observe(svg);
    svg.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    svg.addEventListener("pointerdown", (event) => pans(event) && this.startPanning(event));
  }

  measure() {
    const { width, height } = this.svg.getBoundingClientRect();
    this.screen = [width, height];
  }

  // Screen pixels for one of the content's.
  get scale() {
    const fitting = this.size.map((length, axis) => Math.max(this.screen[axis] - 2 * VIEW_MARGIN, 1) / length);
    return this.zoom * Math.min(...fitting);
  }

  // A point or a box's corners.
  toScreen(values) {
    const scale = this.scale;
    return values.map((value, i) => (value - this.centre[i % 2]) * scale + this.screen[i % 2] / 2);
  }

  // The content's point under a pointer event.
  pointOf(event) {
    const { left, top } = this.svg.getBoundingClientRect();
    const onScreen = [event.clientX - left, event.clientY - top];
    return onScreen.map((value, axis) => (value - this.screen[axis] / 2) / this.scale + this.centre[axis]);
  }

  // All of a content of [width, height].
  showAll(size = this.size) {
    this.size = size;
    this.moveTo(
      size.map((length) => length / 2),
      1,
    );
  }

  // The content's point `fixed` stays where it is on the screen.
  zoomBy(factor, fixed = this.centre) {
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    this.moveTo(
      fixed.map((value, axis) => value + ((this.centre[axis] - value) * this.zoom) / zoom),
      zoom,
    );
  }

  zoomTo(corners) {
    const extent = [corners[2] - corners[0], corners[3] - corners[1]];
    const factors = extent.map((length, axis) => (0.6 * this.screen[axis]) / (Math.max(length, 1) * this.scale));
    this.moveTo(centreOf(corners), clamp(this.zoom * Math.min(...factors), 1, MOST_ZOOM));
  }

  reveal(corners) {
    if (!intersects(this.toScreen(corners), [0, 0, ...this.screen])) this.moveTo(centreOf(corners));
  }

  // The content never leaves more of the screen empty than it must.
  moveTo(centre, zoom = this.zoom) {
    this.zoom = zoom;
    this.centre = centre.map((value, axis) => {
      const reach = Math.min((this.screen[axis] / 2 - VIEW_MARGIN) / this.scale, this.size[axis] / 2);
      return clamp(value, reach, this.size[axis] - reach);
    });
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(this.redraw);
  }

  // For a caller that draws at once anyway.
  cancelRedraw() {
    cancelAnimationFrame(this.frame);
  }

  onWheel(event) {
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : 30 * event.deltaY;
    const perPixel = event.ctrlKey ? 0.01 : 0.002; // A pinch comes as small steps with ctrlKey.
    this.zoomBy(Math.exp(-clamp(pixels * perPixel, -0.5, 0.5)), this.pointOf(event));
  }

  startPanning(event) {
    event.preventDefault();
    const held = this.pointOf(event);
    followDrag((moved) => {
      const now = this.pointOf(moved);
      this.moveTo(this.centre.map((value, axis) => value + held[axis] - now[axis]));
    });
  }
}

// Calls `onMove` until the pointer is lifted, also outside the element, and then `onEnd`.
function followDrag(onMove, onEnd = () => {}) {
  const ended = new AbortController();
  const options = { signal: ended.signal };
  window.addEventListener("pointermove", onMove, options);
  for (const type of ["pointerup", "pointercancel"]) {
    window.addEventListener(
      type,
      (event) => {
        ended.abort();
        onEnd(event);
      },
      options,
    );
  }
}
