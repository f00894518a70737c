// Asks for one of many things by typing. It serves names, boxes, images and earlier versions.
"use strict";

const MOST_CHOICES = 8;

// As `Spelling` in labels.py, which has the last word.
const folded = (text) => text.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");

class Picker {
  constructor() {
    this.question = null;
    $("picker-input").oninput = () => this.offer();
    $("picker-input").onkeydown = (event) => this.onKey(event);
    $("picker").onmousedown = (event) => event.target !== $("picker-input") && event.preventDefault(); // Keeps the focus.
  }

  get isOpen() {
    return this.question !== null;
  }

  // A choice has a `text` and a `value`, and maybe a `note` and an `item` to light. With `takesNew`, what is typed is a
  // choice too. With `matchesWithin`, it may begin in the middle of a word. Resolves to a value, or to null.
  ask(prompt, choices, { takesNew = false, matchesWithin = false, keptClear = null } = {}) {
    this.close(null);
    $("picker-prompt").textContent = prompt;
    $("picker-input").value = "";
    $("picker").hidden = false;
    $("picker").classList.toggle("on-the-right", keptClear !== null && keptClear[0] < $("picker").offsetWidth + 20);
    $("picker-input").focus();
    return new Promise((resolve) => {
      this.question = {
        choices: choices.map((one) => ({ ...one, folded: folded(one.text) })),
        takesNew,
        matchesWithin,
        resolve,
      };
      this.offer();
    });
  }

  close(value) {
    if (!this.isOpen) return;
    this.question.resolve(value);
    this.question = null;
    $("picker-input").blur();
    $("picker").hidden = true;
    light(null);
  }

  // For a click on the picture. Returns whether `item` was a choice.
  takeItem(item) {
    const choice = this.question.choices.find((one) => one.item && one.item.key === item?.key);
    if (choice) this.close(choice.value);
    return Boolean(choice);
  }

  offer() {
    const { choices, takesNew, matchesWithin } = this.question;
    const text = $("picker-input").value.trim().replace(/\s+/g, " ");
    const typed = folded(text);
    const words = typed.split(" ").map((word) => (matchesWithin ? word : ` ${word}`));
    const matches = choices.filter((one) => words.every((word) => ` ${one.folded}`.includes(word)));
    const closeness = (one) => (one.text === text) + (one.folded === typed) + one.folded.startsWith(typed);
    this.matches = matches.sort((a, b) => closeness(b) - closeness(a));

    const isNew = takesNew && typed !== "" && this.matches[0]?.folded !== typed;
    this.fresh = isNew ? { text, value: text, note: this.matches.length ? "new (Shift+Enter)" : "new" } : null;
    this.highlight(0);
  }

  // The new name is always in sight, below a window on the matches.
  highlight(place) {
    const all = this.fresh ? [...this.matches, this.fresh] : this.matches;
    this.place = (place + all.length) % all.length;
    this.highlighted = all[this.place];
    const first = Math.max(0, Math.min(this.place, this.matches.length - 1) - MOST_CHOICES + 1);
    const shown = [...this.matches.slice(first, first + MOST_CHOICES), ...(this.fresh ? [this.fresh] : [])];
    fill(
      $("picker-choices"),
      shown.map((one) => {
        const onclick = (event) => event.detail <= 1 && this.close(one.value);
        return make(
          "li",
          { role: "option", "aria-selected": one === this.highlighted, onclick },
          make("span", { class: "words" }, one.text),
          make("span", { class: "score" }, one.note ?? ""),
        );
      }),
    );
    light(this.highlighted?.item ?? null, false);
  }

  onKey(event) {
    event.stopPropagation();
    if (event.isComposing) return;
    const chosen = (event.shiftKey && this.fresh) || this.highlighted;
    const actions = {
      Enter: () => chosen && !event.repeat && this.close(chosen.value),
      Escape: () => this.close(null),
      ArrowDown: () => this.highlight(this.place + 1),
      ArrowUp: () => this.highlight(this.place - 1),
      Tab: () => this.highlight(this.place + (event.shiftKey ? -1 : 1)),
    };
    if (!(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  }
}
