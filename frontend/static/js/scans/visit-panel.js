import { element, partsOf } from "../viewer/dom.js";
import { swatch } from "../viewer/heatmap.js";
import { postJson, requestJson } from "../viewer/requests.js";
import { choice } from "../viewer/verdict.js";
import { Volume } from "./volume.js";

const POLL_MS = 1000;
const STEPS_PER_SD = 100;
const TUMOUR = "tumour-mask";
const BRAIN = "brain-mask";
const COLOURS = { [BRAIN]: ["#ffffff"], [TUMOUR]: ["#00c8ff", "#4be38b", "#4f74ff", "#ff7ac8"] };
const SOURCES = { supplied: "supplied", stripped: "came stripped", deepbet: "found by deepbet" };

/** Brings `viewer/scan_visit.html` and `scan_display.html` to life: has the visit preprocessed, and shows its sequences and masks. */
export class VisitPanel {
  /** As the server last described it. */
  visit = null;
  #loads = new Map();
  #turn = 0;
  #heat = null;
  #shownUrl;
  #onProgress;

  constructor(root, display, viewer, { sequence, outlines }) {
    Object.assign(this, { root, viewer, kind: sequence, parts: { ...partsOf(root), ...partsOf(display) } });
    const { sequences, level, width, reset, head, retry, toTumour } = this.parts;
    this.boxes = [...display.querySelectorAll("[name=outline]")];
    for (const box of outlines.length ? this.boxes : []) box.checked = outlines.includes(box.value);
    sequences.addEventListener("change", ({ target }) => this.#choose(target.value));
    for (const box of [...this.boxes, head]) box?.addEventListener("change", () => this.show());
    for (const slider of [level, width]) {
      slider.addEventListener("input", () => viewer.update({ window: { level: +level.value, width: +width.value } }));
    }
    reset.addEventListener("click", () => viewer.update({ window: null }));
    retry.addEventListener("click", () => this.follow(this.#onProgress, true));
    toTumour.addEventListener("click", async () => viewer.goTo(await this.tumourPlace()));
    viewer.addEventListener("change", () => this.#reflectWindow());
    viewer.shortcuts.add(["1", "2", "3", "4"], "Sequence", (key) => sequences.querySelectorAll("input")[key - 1]?.click());
    viewer.shortcuts.add(["t"], "Tumour outline on or off", () => this.visit?.masks[TUMOUR] && this.boxes[0].click());
  }

  get outlines() {
    return this.boxes.filter((box) => box.checked).map((box) => box.value);
  }

  /** Masks and maps lie in the reference's space, and a whole head has not been moved into it. */
  get takesOverlays() {
    return !this.parts.head?.checked || this.kind === this.visit.facts?.reference;
  }

  async tumourPlace() {
    const url = this.visit.masks[TUMOUR];
    return url ? (await this.load(url)).heart() : null;
  }

  load(url) {
    if (!this.#loads.has(url)) {
      this.#loads.set(url, Volume.load(url));
      this.#loads.get(url).catch(() => this.#loads.delete(url));
    }
    return this.#loads.get(url);
  }

  /** Starts preprocessing if it has never been tried, or if told to. Calls `onProgress` until it has ended. */
  async follow(onProgress, start = false) {
    this.#onProgress = onProgress;
    const { url } = this.root.dataset;
    try {
      let visit = await requestJson(url);
      if (start || (visit.state === "pending" && !visit.job)) visit = await postJson(url, {});
      for (;;) {
        if (JSON.stringify(visit) !== JSON.stringify(this.visit)) this.#describe(visit);
        await onProgress();
        if (!visit.job?.active) return;
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
        visit = await requestJson(url);
      }
    } catch (error) {
      this.#fail(error);
    }
  }

  /** `heat` is the address of a map to lay over the scan. It is kept for later calls. */
  async show(heat = this.#heat) {
    const { viewer, visit, parts } = this;
    const turn = ++this.#turn;
    const sequence = visit.sequences.find(({ kind }) => kind === this.kind);
    const url = parts.head?.checked ? sequence.head_url : sequence.url;
    const masks = this.takesOverlays ? this.outlines.filter((kind) => visit.masks[kind]) : [];
    if (heat !== this.#heat && viewer.heat) viewer.update({ heat: null }); // never one model's map beside another's answer
    this.#heat = heat;
    parts.unaligned.hidden = this.takesOverlays || !visit.facts;
    if (!url) {
      viewer.update({ volume: null });
      return viewer.tell(whyNot(sequence, visit.job));
    }
    // What is on screen goes at once, so that it is never seen under another's name.
    if (url !== this.#shownUrl) viewer.update({ volume: null });
    if (!viewer.volume) viewer.tell("Loading…");
    try {
      const urls = [url, this.takesOverlays && heat, ...masks.map((kind) => visit.masks[kind])];
      const [volume, map, ...loaded] = await Promise.all(urls.map((each) => (each ? this.load(each) : null)));
      if (turn !== this.#turn) return;
      const outlines = masks.map((kind, index) => this.#outline(kind, loaded[index]));
      viewer.parts.title.textContent = `${this.kind}${parts.head?.checked ? ", whole head" : ""}`;
      viewer.tell("");
      viewer.update({ volume, heat: map, outlines });
      this.#shownUrl = url;
    } catch (error) {
      if (turn === this.#turn) this.#fail(error);
    }
  }

  #fail({ message }) {
    this.viewer.update({ volume: null });
    this.viewer.tell(message);
  }

  #choose(kind) {
    this.kind = kind;
    return this.show();
  }

  #outline(kind, mask) {
    const { labels } = mask;
    const colourOf = (label) => COLOURS[kind][labels.indexOf(label) % COLOURS[kind].length];
    if (kind === TUMOUR && labels.length > 1) {
      this.parts.labels.replaceChildren(element("ul", {}, ...labels.map((label) => swatch({ name: `Label ${label}`, colour: colourOf(label) }))));
    }
    return { mask, colourOf };
  }

  #describe(visit) {
    const { parts } = this;
    const { sequences, facts, job, masks, state } = (this.visit = visit);
    const named = (kind) => sequences.find((each) => each.kind === kind);
    const reference = named(facts?.reference ?? "T1Gd");
    this.kind = (named(this.kind) ?? [reference, ...sequences].find((each) => each?.url) ?? reference ?? sequences[0]).kind;
    parts.sequences.replaceChildren(...sequences.map(({ kind }) => choice("sequence", kind, kind, kind === this.kind)));
    const reasons = state === "failed" ? sequences.map(({ reason }) => reason) : [];
    const problems = job?.active ? [] : [...new Set([job?.error, ...reasons])].filter(Boolean);
    parts.problems.replaceChildren(...problems.map((problem) => element("p", { className: "notice error small" }, problem)));
    parts.retry.hidden = state === "ready" || Boolean(job?.active);
    parts.progress.hidden = !job?.active;
    parts.stage.textContent = job?.stage ?? "";
    parts.masks.hidden = !Object.keys(masks).length;
    parts.tumour.hidden = !masks[TUMOUR];
    parts.brain.textContent = facts ? `${Math.round(facts.brain_ml).toLocaleString("en")} mL, ${SOURCES[facts.mask_source]}` : "";
  }

  #reflectWindow() {
    this.parts.window.disabled = !this.viewer.volume;
    for (const [name, value] of Object.entries(this.viewer.volume ? this.viewer.window : {})) {
      this.parts[name].value = value;
      this.parts[name].nextElementSibling.textContent = (value / STEPS_PER_SD).toFixed(1);
    }
  }
}

function whyNot({ kind, reason }, job) {
  if (job?.active) return `Preprocessing these scans, which is needed only once and can take a minute. ${job.stage}…`;
  return reason || `The ${kind} scan has not been preprocessed.`;
}
