// The model's guesses for the current image, and which of them are still open.
"use strict";

const MOST_SUGGESTED = 300; // Triplets at a time. The next follow as these are settled.
const LOADING_POLL_MS = 700;
const NO_GUESSES = { boxes: [], triplets: [], detects: true };

// Has one request open at most, so that a slow model never keeps a save waiting for a connection.
class Guesser {
  constructor(onChange) {
    this.onChange = onChange;
    this.guesses = NO_GUESSES;
    this.status = "";
  }

  // The triplets depend on the labelled boxes, so it asks again when those change. `following` is prepared next.
  want(image, following) {
    const boxes = image.labels.boxes;
    if (this.wanted?.image === image && this.wanted.boxes === boxes) return;
    if (this.wanted?.image !== image) this.guesses = NO_GUESSES;
    this.wanted = { image, boxes, following };
    this.status ||= "The model is looking…";
    if (!this.isAsking) this.askUntilAnswered();
  }

  async askUntilAnswered() {
    this.isAsking = true;
    const ask = (image, boxes) => call("POST", `images/${image.key}/suggestions`, { boxes });
    let answered = null;
    while (answered !== this.wanted) {
      const wanted = this.wanted;
      const answer = await ask(wanted.image, wanted.boxes).catch((error) => ({ ...NO_GUESSES, error }));
      if (answer.loading) {
        this.report("Loading the model…");
        await new Promise((resolve) => setTimeout(resolve, LOADING_POLL_MS));
      } else if (wanted === this.wanted) {
        answered = wanted;
        this.guesses = answer;
        this.report(answer.error ? `No suggestions: ${answer.error.message}` : "");
        if (wanted.following && answer.detects) await ask(wanted.following, []).catch(() => {}); // The server keeps it.
      }
    }
    this.isAsking = false;
  }

  report(status) {
    if (status && status === this.status) return;
    this.status = status;
    this.onChange();
  }
}

// The guesses from `threshold` up that are neither labelled nor rejected, and how many triplets were `leftOut`.
// A retrained model draws its boxes a little differently, so guesses are matched by class and overlap.
function openSuggestions(labels, guesses, threshold) {
  const standsFor = new Map(labels.boxes.map((box) => [box.key, box.key])); // The shown box for each end's key.
  const boxes = [];
  for (const guess of guesses.boxes.filter((box) => !standsFor.has(box.key))) {
    const labelled = bestMatch(guess, labels.boxes);
    if (labelled) {
      standsFor.set(guess.key, labelled.key);
    } else if (!labels.rejected.boxes.some((shape) => isSameObject(guess, shape))) {
      standsFor.set(guess.key, guess.key);
      boxes.push(guess);
    }
  }

  const settled = settledTriplets(labels, boxes);
  const open = [];
  for (const guess of guesses.triplets.filter((one) => one.score >= threshold).sort((a, b) => b.score - a.score)) {
    const [subject, object] = [standsFor.get(guess.subject), standsFor.get(guess.object)];
    const key = tripletKey(subject, guess.predicate, object);
    if (subject && object && subject !== object && !settled.has(key)) open.push({ ...guess, key, subject, object });
    settled.add(key);
  }

  const triplets = open.slice(0, MOST_SUGGESTED);
  const ends = new Set(triplets.flatMap((one) => [one.subject, one.object]));
  const shownBoxes = boxes.filter((box) => box.score >= threshold || ends.has(box.key));
  return { boxes: shownBoxes, triplets, leftOut: open.length - triplets.length };
}

const tripletKey = (subject, predicate, object) => JSON.stringify([subject, predicate, object]);

// The keys of the triplets that are labelled or rejected.
function settledTriplets(labels, suggestedBoxes) {
  const boxesFor = (shape) => {
    const labelled = bestMatch(shape, labels.boxes);
    return labelled ? [labelled] : suggestedBoxes.filter((box) => isSameObject(shape, box));
  };
  const settled = new Set(labels.triplets.map((one) => tripletKey(one.subject, one.predicate, one.object)));
  for (const rejected of labels.rejected.triplets) {
    for (const subject of boxesFor(rejected.subject)) {
      for (const object of boxesFor(rejected.object))
        settled.add(tripletKey(subject.key, rejected.predicate, object.key));
    }
  }
  return settled;
}
