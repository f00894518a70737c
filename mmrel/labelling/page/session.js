// The folder, the images that were opened, saving and undo. No label is kept anywhere but on the server's disk.
"use strict";

const RETRY_MS = 2000;

async function call(method, path, body) {
  let response;
  try {
    response = await fetch(path, {
      method,
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
  } catch {
    throw new Error(`The server does not answer. Start mmrel label again, with --port ${location.port}.`);
  }
  const answer = await response
    .json()
    .catch(() => ({ error: `The server answered ${response.status} ${response.statusText}.` }));
  if (!response.ok || answer.error) throw new Error(answer.error);
  return answer;
}

// An image has `key`, `name`, `split` and `done`. Once opened it also has `size`, `file`, its `labels`, and as `base`
// the labels that the server last confirmed.
class Session {
  // `onSaving` is called when the state of saving changes, and `onReplaced` when an image's labels came from outside.
  constructor(images, { onSaving, onReplaced }) {
    this.images = images;
    this.onSaving = onSaving;
    this.onReplaced = onReplaced;
    this.vocabulary = { classes: [], predicates: [] };
    this.unsaved = new Set();
    this.failure = "";
    this.undoSteps = [];
    this.redoSteps = [];
  }

  // Takes what is on disk now, unless there are edits on their way there.
  async load(image) {
    const labelsBefore = image.labels;
    if (this.unsaved.has(image)) return;
    const answer = await call("GET", `images/${image.key}`);
    if (this.unsaved.has(image) || image.labels !== labelsBefore) return;
    const isChanged = answer.fingerprint !== image.fingerprint;
    image.size = answer.size;
    this.takeFacts(image, answer);
    if (isChanged) this.adopt(image, answer.labels, "");
  }

  edit(image, labels) {
    if (labels === image.labels) return;
    this.undoSteps.push({ image, labels: image.labels });
    this.redoSteps = [];
    this.setLabels(image, labels);
  }

  // Each returns the image that it changed.
  undo() {
    return this.moveStep(this.undoSteps, this.redoSteps);
  }

  redo() {
    return this.moveStep(this.redoSteps, this.undoSteps);
  }

  moveStep(from, to) {
    const { image, labels } = from.pop();
    to.push({ image, labels: image.labels });
    this.setLabels(image, labels);
    return image;
  }

  setLabels(image, labels) {
    image.labels = labels;
    image.done = labels.done;
    this.unsaved.add(image);
    this.saveAll();
  }

  // One request at a time, each with all that was edited in its image meanwhile.
  async saveAll() {
    this.onSaving();
    if (this.isSaving) return;
    this.isSaving = true;
    clearTimeout(this.retry);
    let failure = "";
    while (this.unsaved.size && !failure) {
      for (const image of [...this.unsaved]) {
        await this.save(image).catch((error) => {
          failure = error.message;
        });
      }
    }
    this.isSaving = false;
    this.failure = failure;
    if (failure) this.retry = setTimeout(() => this.saveAll(), RETRY_MS);
    this.onSaving();
  }

  async save(image) {
    const sent = image.labels;
    const answer = await call("PUT", `images/${image.key}`, { base: image.base, labels: sent });
    const isEditedSince = image.labels !== sent;
    this.takeFacts(image, answer);
    if (answer.outcome !== "clash") image.base = sent;
    if (isEditedSince) return; // The next save carries those edits, and meets any change from elsewhere again.

    this.unsaved.delete(image);
    if (answer.labels) this.adopt(image, answer.labels, answer.outcome);
    if (answer.outcome === "clash") this.undoSteps.push({ image, labels: sent });
  }

  takeFacts(image, { fingerprint, file, classes, predicates }) {
    image.fingerprint = fingerprint;
    image.file = file;
    this.vocabulary = { classes, predicates };
  }

  // The image's earlier steps go, since undoing one would also undo what came from outside.
  adopt(image, labels, outcome) {
    image.labels = image.base = withNewKeys(labels);
    image.done = labels.done;
    this.undoSteps = this.undoSteps.filter((step) => step.image !== image);
    this.redoSteps = this.redoSteps.filter((step) => step.image !== image);
    this.onReplaced(image, outcome);
  }
}
