// What the grid and the browser of recordings share: the status, the verdicts, undo and notices.

import * as draw from "./draw.js";
import { Ledger } from "./ledger.js";
import { ask, isOlder } from "./server.js";

const { $ } = draw;
const calls = new Map(); // Those that this tab has judged, to name them in notices.
const undoSteps = [];
let problem = "";

export let status = null;
export let pane = null; // The module that is in view: grid.js or recording.js.

export const ledger = new Ledger({
  send: (changes) => withStatus("/api/verdicts", {}, { changes }),
  onChange: redraw,
  onNotice: (id, text) => notify(`${draw.name(calls.get(id))}: ${text}.`),
});

export const viewOf = (label) => status.views.find((view) => view.label === label) ?? status.views[0];

// The reviewer's own verdict, or else that of the others, unless a second opinion is being given.
export function verdictOn(call) {
  const mine = ledger.mine(call.id);
  return mine.verdict !== "unreviewed" || pane.isBlind() ? mine : ledger.record(call.id).theirs;
}

export const isOpen = (call) => verdictOn(call).verdict === "unreviewed";

export function opinions(call) {
  const isHidden = pane.isBlind() && isOpen(call);
  const others = isHidden ? [] : ledger.record(call.id).others;
  return { shown: verdictOn(call), mine: ledger.mine(call.id), others, isUnsaved: ledger.isUnsaved(call.id) };
}

export function show(next) {
  pane = next;
  redraw();
}

export function redraw() {
  const unsaved = new Set(ledger.unsaved.map(({ change }) => change.id)).size;
  const trouble = ledger.problem ? `${unsaved} verdict(s) are not saved yet. ${ledger.problem}` : problem;
  Object.assign($("#problem"), { hidden: !trouble, textContent: trouble });
  $("#saved").textContent = ledger.problem ? "Not saved" : unsaved ? "Saving…" : "Saved";
  $("#undo").disabled = !undoSteps.length;
  if (!status) return;
  const call = pane.selected();
  draw.drawDetail(call, call && viewOf(call.label), call && opinions(call));
  draw.drawMode(pane.mode());
  pane.redraw();
}

export function report(error) {
  problem = error.message;
  redraw();
}

export const notify = draw.drawNotice;

// Shows what other tabs and `detect` have done. With `look`, the server looks for the recordings.
export async function refresh(look = "") {
  await withStatus("/api/status", { look }, undefined, (answer) => ledger.learn(answer));
  problem = "";
  redraw();
}

async function withStatus(path, parameters, body, learn) {
  const [asked, about] = [pane, pane.statusQuery()];
  const fresh = await ask(path, { ...about, ...parameters, also: ledger.watched() }, body);
  learn?.(fresh);
  if (!isOlder(fresh.revision, status?.revision)) {
    const earlier = status ?? fresh;
    status = fresh;
    draw.drawStatus(status);
    if (pane === asked) pane.takeStatus(about.ids, earlier).catch(report);
  }
  return fresh;
}

// Saves one edit of some calls as one step. When that is undone, `goBack` shows them again.
export function give(items, edit, goBack, options) {
  const edits = items.map(({ id }) => ({ id, ...edit }));
  remember(items, ledger.give(edits, options), goBack);
}

export function remember(items, entries, goBack) {
  for (const call of items) calls.set(call.id, call);
  undoSteps.push({ entries, goBack, pane });
}

// Nobody can judge what was not shown. Taking a verdict back, or a note, needs no picture.
export function isRefused(fault, { verdict }) {
  if (!fault || !verdict || verdict === "unreviewed") return false;
  notify(`Not judged, as its audio cannot be shown. ${fault}`);
  return true;
}

// Needs no server: the ledger sends it when there is one.
export function undo() {
  const step = undoSteps.pop();
  if (!step) return;
  ledger.undo(step.entries);
  show(step.pane);
  return step.goBack();
}
