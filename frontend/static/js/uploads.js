// Drives uploads/dropzone.html. Once every chosen file has been sent, they are made into slides or scans together.
import { chosenFiles, droppedFiles } from "./uploads-files.js";
import { Transfer, csrf, problemText, sizeText } from "./uploads-transfer.js";

const AT_ONCE = 3;
const BADGES = {
  added: ["good", "Added"],
  changed: ["good", "Updated"],
  unchanged: ["info", "Already here"],
  conflict: ["warning", "Not kept"],
  skipped: ["warning", "Not kept"],
};

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const identity = ({ path, size, modified }) => JSON.stringify([path.normalize(), size, modified]);
const withId = (url, id) => url.replace("/0/", `/${id}/`);

class Uploader {
  transfers = new Map();

  constructor(root) {
    Object.assign(this, { root, endpoint: root.dataset.uploader, cohort: root.dataset.cohort, scans: "scans" in root.dataset });
    this.parts = Object.fromEntries([...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]));
    this.recalled = this.recall();
    this.listen();
  }

  get chosen() {
    return [...this.transfers.values()].filter((transfer) => transfer.file);
  }

  listen() {
    const { zone, files, folder, retry } = this.parts;
    for (const input of [files, folder].filter(Boolean)) {
      input.addEventListener("change", () => {
        this.add(chosenFiles(input));
        input.value = "";
      });
    }
    zone.addEventListener("dragover", (event) => {
      event.preventDefault();
      zone.classList.add("over");
    });
    zone.addEventListener("dragleave", () => zone.classList.remove("over"));
    zone.addEventListener("drop", (event) => {
      event.preventDefault();
      zone.classList.remove("over");
      droppedFiles(event.dataTransfer).then((found) => this.add(found), () => this.complain("A dropped file cannot be read."));
    });
    retry.addEventListener("click", () => this.finish());
    this.root.addEventListener("click", ({ target }) => {
      const { choose, all } = target.closest("button")?.dataset ?? {};
      if (choose) this.parts[choose].click();
      if (all) this.forAll(all);
    });
    addEventListener("beforeunload", (event) => {
      if (this.chosen.some(({ state }) => state === "sending")) event.preventDefault();
    });
  }

  async recall() {
    const answer = await fetch(`${this.endpoint}?cohort=${this.cohort}`).catch(() => null);
    for (const upload of answer?.ok ? await answer.json() : []) this.transferFor(upload);
    this.draw();
  }

  transferFor(upload) {
    const key = identity(upload);
    if (!this.transfers.has(key)) {
      this.transfers.set(key, new Transfer(this, upload));
      this.parts.list.append(this.transfers.get(key).row);
    }
    return this.transfers.get(key);
  }

  async add(found) {
    await this.recalled;
    if (!this.parts.files.multiple && found.length + this.chosen.length > 1) return this.complain("Give one file at a time.");
    this.complain(found.length ? "" : "There are no files in that.");
    for (const { file, path } of found) {
      const transfer = this.transferFor({ path, size: file.size, modified: String(file.lastModified) });
      if (!transfer.file || transfer.may("resume")) transfer.give(file);
    }
    this.parts.summary.hidden = true;
    this.parts.results.replaceChildren();
    this.advance();
  }

  forget(transfer) {
    this.transfers.delete(identity(transfer));
    transfer.row.remove();
  }

  forAll(action) {
    for (const transfer of [...this.transfers.values()]) if (transfer.may(action)) transfer[action]();
    this.advance();
  }

  advance() {
    const { chosen } = this;
    const inState = (wanted) => chosen.filter(({ state }) => state === wanted);
    for (const transfer of inState("waiting").slice(0, AT_ONCE - inState("sending").length)) transfer.start();
    if (!chosen.length && this.refused) this.complain("");
    if (chosen.length && inState("sent").length === chosen.length) this.finish();
    this.draw();
  }

  async finish() {
    if (this.finishing) return;
    const { chosen, parts } = this;
    const mpp = parts.mpp?.value.trim().replace(",", ".") ?? "";
    if (Number.isNaN(Number(mpp))) return this.complain("µm per pixel must be a number, such as 0.25.", true);
    this.finishing = true;
    this.complain("");
    const uploads = chosen.map(({ id }) => id);
    // A page that has its own use for the files cancels this event.
    if (!this.root.dispatchEvent(new CustomEvent("files-sent", { bubbles: true, cancelable: true, detail: { uploads } }))) return;
    const body = JSON.stringify({
      uploads,
      as_import: "reportUrl" in this.root.dataset,
      as_scans: this.scans,
      case: parts.case?.value,
      site: parts.site?.value,
      mpp: mpp ? Number(mpp) : null,
    });
    const headers = { ...csrf(), "Content-Type": "application/json" };
    const answer = await fetch(`${this.endpoint}finish/`, { method: "POST", headers, body }).catch(() => null);
    const text = await answer?.text().catch(() => "");
    this.finishing = false;
    if (!answer?.ok || !text) {
      if (answer?.status === 400) this.root.querySelector("details")?.setAttribute("open", "");
      if (answer?.status === 404) for (const transfer of chosen) transfer.become("failed");
      return this.complain(problemText(answer?.status, text), true);
    }
    for (const transfer of chosen) this.forget(transfer);
    if (parts.case) parts.case.value = ""; // The next slide is another patient's unless the user says otherwise.
    const result = JSON.parse(text);
    if (this.scans) return location.assign(withId(this.root.dataset.reportUrl, result.report));
    this.show(result);
    this.advance();
    const detail = { slides: result.slides, job: result.job };
    if (result.slides.length) this.root.dispatchEvent(new CustomEvent("slides-uploaded", { bubbles: true, detail }));
  }

  show({ slides, job, report, files }) {
    const { summary, results, result } = this.parts;
    const left = files.filter(({ slide }) => !slide).length;
    summary.className = `notice ${slides.length ? "success" : "warning"}`;
    summary.textContent = [
      slides.length ? `${counted(slides.length, "slide")} in the cohort${job ? ", being prepared now" : ""}. ` : "No slide was added. ",
      left ? `${counted(left, "file")} not kept. ` : "",
    ].join("");
    if (report) {
      const href = withId(this.root.dataset.reportUrl, report);
      summary.append(Object.assign(document.createElement("a"), { href, textContent: "Open the import's report" }));
    }
    summary.hidden = false;
    for (const file of files) {
      const row = result.content.cloneNode(true);
      const [link, badge] = [row.querySelector("a"), row.querySelector(".badge")];
      link.textContent = file.path;
      if (file.case) link.href = withId(this.root.dataset.caseUrl, file.case);
      row.querySelector("p").textContent = [file.name && `Slide ${file.name}.`, file.reason].filter(Boolean).join(" ");
      [badge.dataset.state, badge.textContent] = BADGES[file.outcome];
      results.append(row);
    }
  }

  complain(text, refused = false) {
    Object.assign(this.parts.error, { textContent: text, hidden: !text });
    this.refused = refused;
    this.draw();
  }

  drawSoon() {
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.frame = 0;
    const { head, total, retry, list } = this.parts;
    const all = [...this.transfers.values()];
    const sum = (name) => sizeText(all.reduce((bytes, transfer) => bytes + transfer[name], 0));
    head.hidden = !all.length;
    head.inert = list.inert = Boolean(this.finishing);
    retry.hidden = !(this.refused && this.chosen.every(({ state }) => state === "sent"));
    total.textContent = this.finishing ? `Adding the ${this.root.dataset.takes}…` : `${counted(all.length, "file")} · ${sum("offset")} of ${sum("size")}`;
    for (const button of head.querySelectorAll("[data-all]")) {
      button.hidden = all.length < 2 || !all.some((transfer) => transfer.may(button.dataset.all));
    }
  }
}

for (const root of document.querySelectorAll("[data-uploader]")) new Uploader(root);
