// Building elements, and lighting those that belong together. Names only ever reach the page as text.
"use strict";

const SVG_TAGS = new Set(["g", "rect", "text", "path", "image", "circle"]);
const $ = (id) => document.getElementById(id);

// `item` is the box or triplet that the element stands for. Attributes such as `onclick` are handlers.
function make(tag, { item, colour, ...attributes } = {}, ...children) {
  const isSvg = SVG_TAGS.has(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  if (item) {
    element.item = item;
    element.classList.add("item");
  }
  if (colour) element.style.color = colour;
  element.append(...children);
  return element;
}

// Unlike a spread into `replaceChildren`, this takes any number of elements.
function fill(parent, children) {
  const fragment = document.createDocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
}

const itemAt = (element) => element.closest?.(".item")?.item ?? null;
const isTriplet = (item) => "predicate" in item;
const counted = (count, word, plural = `${word}s`) => `${count.toLocaleString("en")} ${count === 1 ? word : plural}`;

function tripletWords(subject, predicate, object) {
  return make("span", { class: "words" }, `${subject} `, make("b", {}, predicate), ` ${object}`);
}

// A triplet goes with its two boxes, and a box with its triplets.
function belongsTo(item, source) {
  if (item.key === source.key) return true;
  if (isTriplet(item) === isTriplet(source)) return false;
  const [triplet, box] = isTriplet(item) ? [item, source] : [source, item];
  return triplet.subject === box.key || triplet.object === box.key;
}

// Gives `className` to all that belongs to `source`, which may be null, and takes it from the rest.
function mark(className, source) {
  for (const element of document.querySelectorAll(".item")) {
    element.classList.toggle(className, source !== null && belongsTo(element.item, source));
  }
}

function light(source, dimsOthers = true) {
  document.body.classList.toggle("dimmed", source !== null && dimsOthers);
  mark("lit", source);
}
