// Opens the folder, and joins the parts of the page.
"use strict";

const OUTCOMES = {
  merged: "was also changed in another tab or server. Both changes were kept.",
  clash:
    "was changed in another tab or server in a way that clashes with your edit, and that version stands. " +
    "Undo brings yours back. Both are in its history.",
};

function onReplaced(image, outcome) {
  if (outcome in OUTCOMES) tell(`${image.name} ${OUTCOMES[outcome]}`);
  if (image !== view.image || !view.isReady) return;
  picker.close(null);
  draw();
}

async function start() {
  const folder = await call("GET", "images");
  document.title = `${folder.folder} · mmrel label`;
  session = new Session(folder.images, { onSaving: drawSaving, onReplaced });
  guesser = folder.has_model ? new Guesser(draw) : null;
  $("suggested").hidden = !folder.has_model;
  $("threshold").value = folder.threshold;
  $("threshold").oninput = draw;
  $("threshold").onpointerup = () => $("threshold").blur(); // The arrow keys are for images again.

  listenToCommands();
  listenToPointer();
  $("message").onclick = () => tell("");
  window.onfocus = () => session.load(view.image).catch(() => {}); // The next save reports a server that is gone.
  window.onbeforeunload = (event) => {
    if (session.unsaved.size) event.preventDefault();
  };

  const lastSeen = folder.images.find((image) => `#${image.key}` === location.hash);
  await goTo(lastSeen ?? folder.images.find((image) => !image.done) ?? folder.images[0]);
}

start().catch((error) => tell(error.message));
