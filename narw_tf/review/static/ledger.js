// This tab's verdicts: those that the server has, those on their way to it, and undoing them.
//
// Each change carries the time at which it was made. The server keeps the later of two, whichever
// arrives first, and takes a change that is sent twice only once.

import { ask, isOlder } from "./server.js";

const RETRY_MS = 1000;
const WATCHED = 100; // Of this tab's latest verdicts: it is told when another tab changes one.
const NONE = { verdict: "unreviewed", other_label: "", note: "", stamp: 0 };

export const words = ({ verdict, other_label }) => (other_label ? `${verdict}: ${other_label}` : verdict);
const said = ({ verdict, other_label, note }) => ({ verdict, other_label, note });
const differs = (change, from) => Object.keys(said(NONE)).some((name) => (change[name] ?? from[name]) !== from[name]);

export class Ledger {
  // Entries: a `change`, the verdict `before` it, whether it `wasApplied`, and the one it `undoes`.
  unsaved = [];
  problem = "";
  #records = new Map();
  #ids = new Map(); // By the stamp of each change from this tab.
  #restores = new Map(); // By the stamp of an undo: that of the verdict which it put back.
  #lastStamp = 0;
  #isSending = false;
  #waiting = [];

  // `send(changes)` posts them. `onChange()` and `onNotice(id, text)` tell the page.
  constructor(page) {
    this.page = page;
  }

  record(id) {
    return this.#records.get(id) ?? { mine: NONE, theirs: NONE, others: [] };
  }

  mine(id) {
    const own = this.unsaved.filter(({ change }) => change.id === id);
    return Object.assign({}, this.record(id).mine, ...own.map(({ change }) => change));
  }

  isUnsaved = (id) => this.unsaved.some(({ change }) => change.id === id);
  watched = () => [...new Set(this.#ids.values())].slice(-WATCHED);

  // Takes the verdicts in an answer, unless a later answer has overtaken it.
  learn({ records, revision }) {
    for (const [id, record] of Object.entries(records)) {
      const known = this.record(id);
      if (isOlder(revision, known.revision)) continue;
      const isOverruled = this.#ids.has(known.mine.stamp) && !this.#ids.has(record.mine.stamp);
      if (isOverruled && !this.isUnsaved(id) && words(known.mine) !== words(record.mine)) {
        this.page.onNotice(id, `another tab has changed ${words(known.mine)} to ${words(record.mine)}`);
      }
      this.#records.set(id, { ...record, revision });
    }
  }

  // Saves edits of `verdict` with `other_label`, or of `note`. Returns their entries, for `undo`.
  give(edits, { unlessChanged = false } = {}) {
    const entries = edits.map((edit) => {
      const before = this.mine(edit.id);
      const condition = unlessChanged ? { only_after: before.stamp } : {};
      const label = edit.verdict ? { other_label: "" } : {};
      return { change: { ...label, ...edit, ...condition, stamp: this.#stamp(before) }, before };
    });
    this.#queue(entries);
    return entries;
  }

  // Adds a call, which only the server can give an id. Rejects if it does not answer.
  async add(call) {
    const stamp = this.#stamp(NONE);
    const answer = await ask("/api/calls", {}, { ...call, stamp });
    this.#ids.set(stamp, answer.id);
    this.learn(answer);
    return { change: { id: answer.id, stamp }, before: answer.previous, wasApplied: true };
  }

  undo(entries) {
    const reverse = (undoes) => {
      const { id } = undoes.change;
      return { change: { id, ...said(undoes.before), stamp: this.#stamp(this.mine(id)) }, undoes };
    };
    this.#queue(entries.filter((entry) => entry.wasApplied !== false).map(reverse));
  }

  // Resolves once all is saved, and rejects if that fails for now, so that nothing waits for ever.
  saved() {
    if (!this.unsaved.length) return Promise.resolve();
    if (this.problem) return Promise.reject(new Error(this.problem));
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  // In microseconds. The random part keeps two tabs' apart, and a clock set back does no harm.
  #stamp(after) {
    const now = Date.now() * 1000 + Math.floor(Math.random() * 1000);
    return (this.#lastStamp = Math.max(now, after.stamp + 1, this.#lastStamp + 1));
  }

  #queue(entries) {
    for (const { change } of entries) this.#ids.set(change.stamp, change.id);
    this.unsaved.push(...entries);
    if (!this.#isSending) this.#drain();
  }

  async #drain() {
    this.#isSending = true;
    while (this.unsaved.length) {
      const batch = this.#nextBatch();
      try {
        if (batch.length) this.#take(batch, await this.page.send(batch.map(({ change }) => change)));
        this.problem = "";
        this.page.onChange();
      } catch (error) {
        this.problem = error.message;
        for (const { reject } of this.#waiting.splice(0)) reject(error);
        this.page.onChange();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
    this.#isSending = false;
    for (const { resolve } of this.#waiting.splice(0)) resolve();
  }

  // An undo waits for the answers about its call, as only they tell what it must put back.
  #nextBatch() {
    const batch = [];
    for (const entry of [...this.unsaved]) {
      if (entry.undoes && !entry.before) {
        if (batch.some(({ change }) => change.id === entry.change.id)) break;
        if (!this.#prepareUndo(entry)) {
          this.unsaved.splice(this.unsaved.indexOf(entry), 1);
          continue;
        }
      }
      batch.push(entry);
    }
    return batch;
  }

  #prepareUndo(entry) {
    const { change, before, wasApplied } = entry.undoes;
    const now = this.record(change.id).mine;
    const origin = (stamp) => this.#restores.get(stamp) ?? stamp;
    if (wasApplied && origin(now.stamp) === change.stamp) {
      Object.assign(entry.change, said(before), { only_after: now.stamp });
      this.#restores.set(entry.change.stamp, origin(before.stamp));
      return (entry.before = now);
    }
    if (wasApplied) this.page.onNotice(change.id, `not undone, as another tab has since made it ${words(now)}`);
    return false;
  }

  #take(batch, answer) {
    this.learn(answer);
    batch.forEach((entry, index) => {
      const [{ change }, previous] = [entry, answer.previous[index]];
      const now = this.record(change.id).mine;
      const isUnseen = previous && previous.stamp !== entry.before.stamp && !this.#ids.has(previous.stamp);
      if (!(change.id in answer.records)) {
        this.page.onNotice(change.id, "not saved, as a new scan has removed this detection");
      } else if (!this.#ids.has(now.stamp) && differs(change, now)) {
        this.page.onNotice(change.id, `another tab has made it ${words(now)}, which stands`);
      } else if (isUnseen && change.verdict && ![words(change), NONE.verdict].includes(words(previous))) {
        this.page.onNotice(change.id, `${words(change)} replaces another tab's earlier ${words(previous)}`);
      }
      Object.assign(entry, { wasApplied: Boolean(previous), before: previous ?? entry.before });
    });
    this.unsaved.splice(0, batch.length);
  }
}
