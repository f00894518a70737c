// Every command with its keys. This one table makes the keys work, and fills the buttons and the help.
"use strict";

const ARROWS = ["Left", "Right", "Up", "Down"].map((direction) => `Arrow${direction}`);

const anywhere = () => true;
const onImage = () => view.isReady;
const onItem = (item) => view.isReady && item !== null;
const onTriplet = (item) => onItem(item) && isTriplet(item);
const onLabelledBox = (item) => onItem(item) && !isTriplet(item) && !isSuggested(item);
const hasSuggestions = () => view.isReady && suggestions().length > 0;

// `keys` are as `chordOf` gives them, and `shown` is how they are printed. `when` and `run` get the selected item.
// Only a command that `repeats` runs again while its key is held, or on the second click of a double click.
const COMMANDS = {
  Images: {
    previous: {
      keys: ["ArrowLeft"],
      shown: "←",
      help: "Previous image",
      repeats: true,
      when: () => neighbour(-1),
      run: () => goTo(neighbour(-1)),
    },
    next: {
      keys: ["ArrowRight"],
      shown: "→",
      help: "Next image",
      repeats: true,
      when: () => neighbour(1),
      run: () => goTo(neighbour(1)),
    },
    done: { keys: ["d"], help: "Mark as done, and go on", when: onImage, run: finishImage },
    notDone: {
      keys: ["Shift+d"],
      help: "Mark as not done",
      when: () => onImage() && view.image.done,
      run: () => setDone(false),
    },
    skip: { keys: ["n"], help: "Next image to do", when: anywhere, run: goToNextToDo },
    goTo: { keys: ["g"], help: "Go to an image by name", when: anywhere, run: askImage },
    undo: {
      keys: ["Ctrl+z"],
      help: "Undo",
      repeats: true,
      when: () => session.undoSteps.length,
      run: () => showChanged(session.undo()),
    },
    redo: {
      keys: ["Ctrl+Shift+z", "Ctrl+y"],
      help: "Redo",
      repeats: true,
      when: () => session.redoSteps.length,
      run: () => showChanged(session.redo()),
    },
    versions: { keys: ["h"], help: "Earlier versions of this image", when: onImage, run: askVersion },
  },
  Labels: {
    up: {
      keys: ["ArrowUp"],
      shown: "↑",
      help: "Select the previous row",
      repeats: true,
      when: onImage,
      run: () => stepSelection(-1),
    },
    down: {
      keys: ["ArrowDown"],
      shown: "↓",
      help: "Select the next row",
      repeats: true,
      when: onImage,
      run: () => stepSelection(1),
    },
    deselect: {
      keys: ["Escape"],
      shown: "Esc",
      help: "Select nothing, or cancel",
      when: anywhere,
      run: () => select(null),
    },
    box: { keys: ["b"], help: "New box in the middle", when: onImage, run: addBoxInMiddle },
    move: {
      keys: ARROWS.map((key) => `Shift+${key}`),
      shown: "Shift+arrows",
      help: "Move the box",
      repeats: true,
      when: onLabelledBox,
      run: (box, key) => nudge(box, key, false),
    },
    resize: {
      keys: ARROWS.map((key) => `Ctrl+Shift+${key}`),
      shown: "Ctrl+Shift+arrows",
      help: "Resize the box",
      repeats: true,
      when: onLabelledBox,
      run: (box, key) => nudge(box, key, true),
    },
    relate: {
      keys: ["r"],
      help: "New triplet, from the selected box",
      when: () => onImage() && view.boxes.length > 1,
      run: (item) => relate(item && !isTriplet(item) ? item : null, null),
    },
    rename: { keys: ["e", "Enter"], help: "Change the class or predicate", when: onItem, run: rename },
    reverse: {
      keys: ["x"],
      help: "Reverse the triplet",
      when: onTriplet,
      run: (one) => changeTriplet(one, { subject: one.object, object: one.subject }),
    },
    subject: { keys: ["s"], help: "Change the subject", when: onTriplet, run: (one) => changeEnd(one, "subject") },
    object: { keys: ["o"], help: "Change the object", when: onTriplet, run: (one) => changeEnd(one, "object") },
    remove: {
      keys: ["Delete", "Backspace"],
      shown: "Del",
      help: "Delete, or reject a suggestion",
      when: onItem,
      run: remove,
    },
  },
  Suggestions: {
    accept: {
      keys: ["a"],
      help: "Accept the selected one",
      when: (item) => onItem(item) && isSuggested(item),
      run: accept,
    },
    acceptAll: { keys: ["Shift+a"], help: "Accept all that are shown", when: hasSuggestions, run: acceptAll },
    more: { keys: ["["], help: "Show more", repeats: true, when: () => guesser, run: () => moveThreshold(-5) },
    fewer: { keys: ["]"], help: "Show fewer", repeats: true, when: () => guesser, run: () => moveThreshold(5) },
  },
  View: {
    zoomIn: {
      keys: ["+", "="],
      help: "Zoom in",
      repeats: true,
      when: anywhere,
      run: () => picture.viewport.zoomBy(1.5),
    },
    zoomOut: {
      keys: ["-"],
      help: "Zoom out",
      repeats: true,
      when: anywhere,
      run: () => picture.viewport.zoomBy(1 / 1.5),
    },
    whole: { keys: ["0"], help: "Whole image", when: anywhere, run: () => picture.viewport.showAll() },
    focus: {
      keys: ["f"],
      help: "Zoom to the selection",
      when: onItem,
      run: (item) => picture.viewport.zoomTo(cornersOf(item)),
    },
    peek: {
      keys: ["v"],
      help: "Hide the labels, while held",
      when: anywhere,
      run: () => document.body.classList.add("peeking"),
    },
    help: { keys: ["?"], help: "These keys", when: anywhere, run: () => $("help").showModal() },
  },
};
const commandsByName = Object.assign({}, ...Object.values(COMMANDS));
const commandButtons = [...document.querySelectorAll("[data-command]")];

const shownKeys = (command) => command.shown ?? command.keys[0].replace(/[a-z]$/, (letter) => letter.toUpperCase());

// Such as "Ctrl+Shift+z". Cmd counts as Ctrl. A sign such as "?" or "[" is the same whatever keys a layout needs for it.
function chordOf(event) {
  const isSign = /^[^\p{L}]$/u.test(event.key);
  const hasCtrl = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const isOtherScript = /^\p{L}$/u.test(event.key) && !/[a-z]/i.test(event.key);
  const letter = isOtherScript ? event.code.replace("Key", "") : event.key;
  const modifiers =
    (hasCtrl ? "Ctrl+" : "") + (event.altKey && !isSign ? "Alt+" : "") + (event.shiftKey && !isSign ? "Shift+" : "");
  return modifiers + (letter.length === 1 ? letter.toLowerCase() : letter);
}

async function runCommand(command, isRepeat, key) {
  if ((isRepeat && !command.repeats) || !command.when(selected())) return;
  picker.close(null);
  try {
    await command.run(selected(), key);
  } catch (error) {
    tell(error.message);
    throw error;
  }
}

function onKeyDown(event) {
  const isForControl = event.target.matches("button, summary, input") && ["Enter", " ", ...ARROWS].includes(event.key);
  if (isForControl || $("help").open) return;
  const command = Object.values(commandsByName).find(({ keys }) => keys.includes(chordOf(event)));
  if (event.key === " ") isSpaceHeld = true;
  if (command || event.key === " ") event.preventDefault();
  if (command) runCommand(command, event.repeat, event.key);
}

function releaseKeys() {
  isSpaceHeld = false;
  document.body.classList.remove("peeking");
}

function drawButtons() {
  const item = selected();
  for (const button of commandButtons) button.disabled = !commandsByName[button.dataset.command].when(item);
}

function listenToCommands() {
  for (const button of commandButtons) {
    const command = commandsByName[button.dataset.command];
    button.append(" ", make("kbd", {}, shownKeys(command)));
    button.title = command.help;
    button.onclick = (event) => runCommand(command, event.detail > 1);
  }
  $("help-keys").prepend(
    ...Object.entries(COMMANDS).map(([group, commands]) =>
      make(
        "section",
        {},
        make("h2", {}, group),
        make(
          "ul",
          {},
          ...Object.values(commands).map((command) =>
            make("li", {}, make("span", { class: "words" }, command.help), make("kbd", {}, shownKeys(command))),
          ),
        ),
      ),
    ),
  );
  $("help").onclick = () => $("help").close();
  document.onkeydown = onKeyDown;
  document.onkeyup = window.onblur = releaseKeys;
}
