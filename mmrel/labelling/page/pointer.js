// Drawing, moving, resizing and picking with the mouse.
"use strict";

const LEAST_DRAG = 4; // Screen pixels. Less is a click.
const HANDLE = 4; // Half its side.

// For each handle, its cursor and the places in a box's corners that it moves.
const HANDLES = [
  ["nw", [0, 1]],
  ["n", [1]],
  ["ne", [2, 1]],
  ["e", [2]],
  ["se", [2, 3]],
  ["s", [3]],
  ["sw", [0, 3]],
  ["w", [0]],
];

let isSpaceHeld = false;
const isPanning = (event) => event.button !== 0 || isSpaceHeld;

// As it is now. A crowded picture is drawn a moment after an edit.
const shownAt = (element) => itemByKey(itemAt(element)?.key);

// In order, inside the image, and rounded as the server rounds them.
function tidied([xa, ya, xb, yb]) {
  const corners = [Math.min(xa, xb), Math.min(ya, yb), Math.max(xa, xb), Math.max(ya, yb)];
  return corners.map((value, i) => Math.round(100 * clamp(value, 0, view.image.size[i % 2])) / 100);
}

// It stops at the image's edge, and keeps its size.
function moved(corners, by) {
  const shift = by.map((value, axis) => clamp(value, -corners[axis], view.image.size[axis] - corners[axis + 2]));
  return tidied(corners.map((value, i) => value + shift[i % 2]));
}

const resized = (corners, places, by) =>
  tidied(corners.map((value, i) => (places.includes(i) ? value + by[i % 2] : value)));
const hasArea = ([x1, y1, x2, y2]) => x2 - x1 >= 1 && y2 - y1 >= 1;

function drawHandles(corners) {
  const rect = corners && picture.viewport.toScreen(corners);
  fill(
    $("handles"),
    !rect
      ? []
      : HANDLES.map(([direction, places]) => {
          const point = centreOf(rect);
          for (const place of places) point[place % 2] = rect[place];
          const square = [point[0] - HANDLE, point[1] - HANDLE, point[0] + HANDLE, point[1] + HANDLE];
          return Object.assign(makeRect(square, { class: `handle ${direction}` }), { places });
        }),
  );
}

// The outline of a box that is being dragged or named.
function drawGhost(corners) {
  fill($("ghost"), corners ? [makeRect(picture.viewport.toScreen(corners))] : []);
}

// What a drag from here does. Returns the `box` that it changes, if any, and its corners after a drag `by` [x, y].
// Only the selected box moves, or one held by its name, so that a new box can be drawn inside another.
function dragFrom(event, start) {
  const isMovable = (item) => item && !isTriplet(item) && !isSuggested(item);
  const drawing = { cornersAfter: (by) => resized([...start, ...start], [2, 3], by) };
  const box = selected();
  if (event.ctrlKey || event.metaKey) return drawing;
  if (event.target.places) return { box, cornersAfter: (by) => resized(box.corners, event.target.places, by) };

  const named = event.target.closest(".name") && shownAt(event.target);
  const isInSelected = isMovable(box) && intersects(box.corners, [...start, ...start]);
  const held = isMovable(named) ? named : isInSelected && box;
  return held ? { box: held, cornersAfter: (by) => moved(held.corners, by) } : drawing;
}

function onPictureDown(event) {
  if (!view.isReady || isPanning(event)) return;
  event.preventDefault(); // The picker keeps the focus.
  const item = event.target.places ? selected() : shownAt(event.target);
  if (picker.isOpen) {
    if (!picker.takeItem(item) && !item) picker.close(null);
    return;
  }
  document.activeElement.blur();

  const labelsAtStart = view.image.labels;
  const start = picture.viewport.pointOf(event);
  const { box, cornersAfter } = dragFrom(event, start);
  let corners = null;
  followDrag(
    (now) => {
      if (!corners && Math.hypot(now.clientX - event.clientX, now.clientY - event.clientY) < LEAST_DRAG) return;
      corners = cornersAfter(picture.viewport.pointOf(now).map((value, axis) => value - start[axis]));
      drawGhost(corners);
    },
    (last) => {
      drawGhost(null);
      if (last.type === "pointercancel" || view.image.labels !== labelsAtStart) return;
      if (!corners) clickItem(item, event.shiftKey);
      else if (hasArea(corners) && box) edit(changeBox(labelsAtStart, box.key, { corners }), box.key);
      else if (hasArea(corners)) nameNewBox(corners, { selects: false });
    },
  );
}

// With Shift, a box becomes the object of the selected box, or of the selected triplet's subject.
function clickItem(item, withShift) {
  const source = selected();
  const subject = source && isTriplet(source) ? boxByKey(view.boxes, source.subject) : source;
  const isPair = item && subject && !isTriplet(item) && item.key !== subject.key;
  if (withShift && isPair) relate(subject, item);
  else select(item);
}

// Rows move up when one goes, so the second click of a double click would hit another's button.
function onListClick(event) {
  const item = itemAt(event.target);
  if (!item || !view.isReady || event.detail > 1) return;
  if (picker.isOpen && picker.takeItem(item)) return;
  picker.close(null);
  if (event.target.matches(".accept")) accept(item);
  else if (event.target.matches(".delete")) remove(item);
  else clickItem(item, event.shiftKey);
}

function onDoubleClick(event) {
  const item = selected();
  if (item && itemAt(event.target)?.key === item.key && !event.target.matches("button") && !picker.isOpen) rename(item);
}

function drawCrosshair(event) {
  const { left, top } = $("picture").getBoundingClientRect();
  $("cross-x").style.translate = `${event.clientX - left}px 0`;
  $("cross-y").style.translate = `0 ${event.clientY - top}px`;
}

function listenToPointer() {
  $("picture").addEventListener("pointerdown", onPictureDown);
  $("picture").onpointermove = drawCrosshair;
  $("picture").oncontextmenu = (event) => event.preventDefault();
  $("lists").onclick = onListClick;
  $("picture").ondblclick = $("lists").ondblclick = onDoubleClick;
  // On the picture the pointer is nearly always over some box, and dimming the others would flicker.
  document.onmouseover = (event) => event.buttons || light(itemAt(event.target), $("lists").contains(event.target));
  // A button that kept the focus would be pressed again by Enter or Space.
  document.onmousedown = (event) => event.target.closest("button, summary") && event.preventDefault();
}
