// A video, with a row for each of its triplets and a bar for each interval in which that holds.
"use strict";

const ROUNDING = 0.001; // Seconds. A start may have been rounded to just before its frame.
const TICK_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600]; // Seconds.
const MOST_TICKS = 10;

function clockText(seconds) {
  const tenths = Math.round(10 * seconds);
  if (tenths < 600) return `${tenths / 10} s`;
  const rest = (tenths % 600) / 10;
  return `${Math.floor(tenths / 600)}:${rest < 10 ? "0" : ""}${rest}`;
}

// The triplets that the filter leaves of a video, in the order in which they first hold, each with its intervals.
function rowsOf(video, filter) {
  const title = (box) => `${data.classes[video.boxes[box][4]]} ${video.tracks[box]}`;
  const rows = new Map();
  video.triplets.forEach((triplet, index) => {
    const [subject, predicate, object, score] = triplet;
    if (score < filter.threshold || !passes(filter, "", triplet, video)) return;
    const key = [subject, predicate, object].join();
    const words = [title(subject), data.predicates[predicate], title(object)];
    if (!rows.has(key)) rows.set(key, { words, intervals: [] });
    const [start, end] = video.intervals[index];
    rows.get(key).intervals.push({ start, end, score });
  });
  return [...rows.values()];
}

class Timeline {
  constructor(player, ruler, list) {
    Object.assign(this, { player, ruler, list, video: null, rows: [] });
    player.ontimeupdate = player.onseeking = () => this.showTime();
    ruler.onclick = (event) => {
      const { left, width } = ruler.getBoundingClientRect();
      player.currentTime = ((event.clientX - left) / width) * this.video.seconds;
    };
  }

  // `video` is an entry of the report, or null.
  show(video, filter) {
    if (video !== this.video) {
      this.player.pause();
      if (video) this.player.src = video.url;
      this.video = video;
    }
    this.rows = video ? rowsOf(video, filter) : [];
    for (const row of this.rows) row.element = this.rowElement(row);
    fill(
      this.list,
      this.rows.map((row) => row.element),
    );
    if (!video) return;
    this.playhead = make("i", { id: "playhead" });
    fill(this.ruler, [...this.ticks(), this.playhead]);
    this.showTime();
  }

  share(seconds) {
    return `${(100 * seconds) / this.video.seconds}%`;
  }

  goTo({ start }) {
    this.player.currentTime = start + ROUNDING;
  }

  // A click on the words goes to the row's next interval, which in a long video is easier to hit than a bar.
  rowElement({ words, intervals }) {
    const next = () => intervals.find(({ start }) => start > this.player.currentTime) ?? intervals[0];
    const bars = intervals.map((interval) => {
      const { start, end, score } = interval;
      const title = `${words.join(" ")} from ${clockText(start)} to ${clockText(end)}, score ${score.toFixed(2)}`;
      const bar = make("button", { class: "bar", title, colour: colourOf(words[1]), onclick: () => this.goTo(interval) });
      Object.assign(bar.style, { left: this.share(start), width: this.share(end - start) });
      return bar;
    });
    const label = tripletWords(...words);
    label.onclick = () => this.goTo(next());
    const lane = make("span", { class: "lane" });
    fill(lane, bars);
    return make("li", {}, label, lane);
  }

  ticks() {
    const least = this.video.seconds / MOST_TICKS;
    const step = TICK_STEPS.find((one) => one >= least) ?? 3600 * Math.ceil(least / 3600);
    return Array.from({ length: Math.max(Math.round(this.video.seconds / step), 1) }, (_, number) => {
      const tick = make("span", {}, clockText(number * step));
      tick.style.left = this.share(number * step);
      return tick;
    });
  }

  showTime() {
    if (!this.video) return;
    const now = this.player.currentTime;
    this.playhead.style.left = this.share(now);
    for (const { element, intervals } of this.rows) {
      const holds = intervals.some(({ start, end }) => start <= now && now < end);
      element.classList.toggle("now", holds);
    }
  }
}
