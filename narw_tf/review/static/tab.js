// What the grid and the recording view share: the status, giving verdicts, and undoing them.
//
// The page shows only what the server has stored. With each change it sends what it has `seen` of
// the call, and the server refuses the change if that is no longer so.

import * as draw from "./draw.js";
import { Away, ask, away, events } from "./server.js";

const { $ } = draw;
const NOTHING = { verdict: "unreviewed", other_label: "", note: "" };
const WATCHED = 100; // Of this tab's latest verdicts: it is told when another tab changes one.
const STALE_MS = 3000; // A key that has waited this long may have been pressed again and again.

const records = new Map(); // By a call's id: what it has `by` each reviewer, and the `result`.
const judged = new Map(); // The calls that this tab has changed, by id.
const undoSteps = [];
const otherTabs = new BroadcastChannel("review");
let actions = Promise.resolve();
let waiting = 0; // The actions that have not ended.
let moving = 0; // Those of them that may move the selection.
let scene = 0; // Counts the times that other calls have come into view.
let outages = 0;
let outagesSeen = 0; // By the last status.

export let isSaving = false;
export let status = null;
export let pane = null; // The module that is in view: grid.js or recording.js.
export let reviewer = document.body.dataset.reviewer;

export const notify = draw.drawNotice;
export const viewOf = (label) => status.views.find((view) => view.label === label) ?? status.views[0];
export const changeScene = () => ++scene;
export const sceneNumber = () => scene;

const recordOf = (id) => records.get(id) ?? { by: {}, result: NOTHING };
const ownIn = (by = {}) => (Object.hasOwn(by, reviewer) ? by[reviewer] : NOTHING);
export const mine = (call) => ownIn(recordOf(call.id).by);
export const isGone = (call) => recordOf(call.id).is_gone;
export const seenOf = (calls) => Object.fromEntries(calls.filter(({ id }) => id).map(({ id }) => [id, recordOf(id).by]));
export const isOpen = (call) => opinions(call).shown.verdict === "unreviewed";

// While a second opinion is being given, the others' are hidden.
export function opinions(call) {
  const { by, result } = recordOf(call.id);
  const isHidden = pane.isBlind() && mine(call).verdict === "unreviewed";
  const others = Object.entries(isHidden ? {} : by).filter(([name]) => name !== reviewer);
  return { shown: isHidden ? NOTHING : result, mine: mine(call), others: others.map(([name, said]) => ({ ...said, name })) };
}

// Does one thing at a time, in the order of the keys and clicks, and nothing while the server is away.
export function act(action, { moves = true } = {}) {
  if (away) return actions;
  const outagesThen = outages;
  [waiting, moving] = [waiting + 1, moving + moves];
  document.body.ariaBusy = true;
  actions = actions
    .then(() => outages === outagesThen && action())
    .catch(report)
    .then(() => {
      [waiting, moving] = [waiting - 1, moving - moves];
      document.body.ariaBusy = waiting > 0;
      redraw();
    });
  return actions;
}

// Acts on the call that is selected when the action's turn comes, if the analyst has seen it.
// If other calls have come into view meanwhile, it acts on the one that was shown, or on none.
export function actOnSelected(action) {
  const [shown, sceneThen, began] = [moving ? null : pane.selected(), scene, performance.now()];
  return act(() => {
    const isCurrent = scene === sceneThen && performance.now() - began < STALE_MS;
    if (!isCurrent && !shown) return notify("A key was not taken, as the page was still busy.");
    const call = isCurrent ? pane.selected() : shown;
    return call && action(call, scene === sceneThen);
  });
}

export function report(error) {
  if (!(error instanceof Away)) notify(error.message);
}

export function show(next) {
  pane = next;
  changeScene();
  redraw();
}

export function redraw() {
  const unanswered = isSaving ? " Your last change is sent when it is back." : "";
  Object.assign($("#problem"), { hidden: !away, textContent: away && `${away} Until then the page takes no verdicts.${unanswered}` });
  for (const part of ["main", "#days", "#modes"]) $(part).inert = Boolean(away);
  $("#saved").textContent = away ? (isSaving ? "Not saved" : "Paused") : isSaving ? "Saving…" : "Saved";
  $("#undo").disabled = !undoSteps.length;
  if (!status) return;
  const call = pane.selected();
  draw.drawDetail(call, call && viewOf(call.label), call && opinions(call));
  draw.drawMode(pane.mode());
  pane.redraw();
}

// Takes the verdicts in an answer. `own` are the ids of those that this tab has just sent.
export function learn(answer, own = []) {
  for (const [id, record] of Object.entries(answer.records)) {
    const [then, now] = [ownIn(recordOf(id).by), ownIn(record.by)].map(draw.fullWords);
    if (judged.has(id) && !own.includes(id) && then !== now) {
      notify(`${draw.name(judged.get(id))}: another tab has changed ${then} to ${now}.`);
    }
    records.set(id, record);
  }
}

// Shows what other tabs and `detect` have done. With `look`, the server looks for the recordings.
export async function refresh(look = "") {
  await withStatus("api/status", { look });
  redraw();
}

async function withStatus(path, parameters, body) {
  const [asked, about] = [pane, pane.statusQuery()];
  const fresh = await ask(path, { ...about, ...parameters, reviewer, also: [...judged.keys()].slice(-WATCHED) }, body);
  const [earlier, isBack] = [status ?? fresh, outages > outagesSeen];
  [status, outagesSeen] = [fresh, outages];
  learn(fresh, fresh.outcomes?.map(({ id }) => id));
  draw.drawStatus(status, reviewer);
  if (pane === asked) pane.takeStatus(about.ids, earlier, isBack);
  return fresh;
}

events.addEventListener("change", () => {
  if (away) outages++;
  otherTabs.postMessage("look"); // So that they pause at once too.
  redraw();
});
otherTabs.addEventListener("message", () => status && refresh().catch(report));

// Saves an edit of `verdict` with `other_label`, or of `note`, on some calls as one step.
// `goBack` shows them again when that is undone. Resolves to the ids of those that were saved.
export async function give(calls, edit, goBack, seen = seenOf(pane.calls().concat(calls))) {
  if (!reviewer && !(await askName())) return [];
  const full = edit.verdict ? { other_label: "", ...edit } : edit;
  const outcomes = await save(calls.map((call) => ({ call, ...full })), seen);
  const saved = outcomes.filter(({ refusal }) => !refusal);
  const reverse = saved.map(({ id, call }) => {
    const before = ownIn(seen[id]);
    const restored = Object.fromEntries(Object.keys(full).map((name) => [name, before[name]]));
    return { id, change: { call, ...restored }, left: { ...before, ...full } };
  });
  if (saved.length) undoSteps.push({ reverse, goBack, pane });
  return saved.map(({ id }) => id);
}

export async function undo() {
  const step = undoSteps.at(-1);
  if (!step) return;
  // It is refused if the reviewer's own word is no longer what this step left.
  const seen = step.reverse.map(({ id, left }) => [id, { ...recordOf(id).by, [reviewer]: left }]);
  await save(step.reverse.map(({ change }) => change), Object.fromEntries(seen), "the undo");
  undoSteps.pop();
  if (pane !== step.pane) show(step.pane);
  return step.goBack();
}

async function save(changes, seen, what = "") {
  isSaving = true;
  redraw();
  try {
    const { outcomes } = await withStatus("api/verdicts", {}, { id: crypto.randomUUID(), reviewer, changes, seen });
    return outcomes.map(({ id, refusal }, index) => {
      const change = changes[index];
      const call = pane.calls().find((known) => known.id === id) ?? change.call; // A box may be on a detection.
      const given = what || ("note" in change ? `your note “${change.note}”` : `“${draw.words(change)}”`);
      if (refusal && call.kind.endsWith("audit")) notify(`Not saved: ${refusal}.`);
      else if (refusal) notify(`${draw.name(call)}: ${given} is not saved, as ${refusal}.`);
      else judged.set(id, call);
      return { id, refusal, call };
    });
  } catch (error) {
    throw new Error(`Not saved: ${error.message}`);
  } finally {
    isSaving = false;
  }
}

// Nobody can judge what was not shown. Taking a verdict back, or a note, needs no picture.
export function isRefused(fault, { verdict }) {
  if (!fault || !verdict || verdict === "unreviewed") return false;
  notify(`Not judged, as its audio cannot be shown. ${fault}`);
  return true;
}

// Resolves to the form of a dialog once that is saved, or to null.
export async function askForm(dialog, fill) {
  const form = $("form", dialog);
  form.reset();
  Object.assign(dialog, { returnValue: "" }).showModal();
  fill(form);
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "save" ? form : null;
}

export async function askName() {
  const unnamed = status.reviewers[""] ?? 0;
  const form = await askForm($("#name-dialog"), ({ reviewer: field }) => {
    draw.drawChoices($("#known-reviewers"), Object.keys(status.reviewers).filter(Boolean).map((name) => [name, name]));
    $("#adopts").hidden = !unnamed;
    $("#adopts span").textContent = `The ${unnamed.toLocaleString("en")} verdict(s) without a name are mine`;
    Object.assign(field, { value: reviewer }).select();
  });
  if (!form) return false;
  const { name } = await ask("api/reviewer", {}, { name: form.reviewer.value, adopts: unnamed > 0 && form.adopts.checked });
  if (name !== reviewer) [undoSteps.length, reviewer] = [0, name];
  judged.clear();
  await refresh();
  return true;
}
