// The state of one tab, and what the analyst can do to it.

import * as draw from "./draw.js";
import * as player from "./player.js";
import { ask, Outbox } from "./server.js";

const { $, TILE_S, WIDE_S } = draw;
const SETTLED_PAUSE_MS = 700; // Long enough to read, and for a key that is on its way to miss.

// `day` is set in the day-by-day mode. `filters` are those that the items were fetched with.
export let view = { day: null, filters: {}, items: [], selected: 0, offset: 0, total: 0 };
let status = null;
let problem = "";
let turns = 0; // Counts the changes of page, so that a late answer is dropped.
let saves = 0;
let isTurning = false;
let ahead = []; // Holds the next page's pictures in the browser's memory.
const undoSteps = [];
export const outbox = new Outbox((saved) => {
  saves += 1;
  if (outbox.dropped) draw.drawRenewal(outbox.dropped);
  if (saved) takeStatus(saved);
  else redraw();
});

export const layout = () => $("#options").layout.value.split("x").map(Number);
const currentDay = () => status.days.find((day) => day.id === view.day);
const isOpen = (item) => item.verdict === "unreviewed";

function redraw() {
  const unsaved = new Set(outbox.changes.map((change) => change.id));
  const trouble = outbox.problem ? `${unsaved.size} verdict(s) are not saved yet. ${outbox.problem}` : problem;
  Object.assign($("#problem"), { hidden: !trouble, textContent: trouble });
  $("#saved").textContent = outbox.problem ? "Not saved" : unsaved.size ? "Saving…" : "Saved";
  $("#undo").disabled = !undoSteps.length;
  $("#previous").disabled = !view.offset;
  $("#next").disabled = view.offset + view.items.length >= view.total;
  $("#grid").setAttribute("aria-busy", isTurning);
  $("#empty").hidden = view.items.length > 0 || isTurning;
  $("#empty").textContent = view.day ? "No detections on this day." : "No detections to show.";
  draw.drawSelection(view, unsaved);
  if (status) draw.drawDays(status, currentDay());
}

function takeStatus(fresh) {
  status = fresh;
  const unsaved = new Set(outbox.changes.map((change) => change.id));
  for (const item of view.items) {
    if (!unsaved.has(item.id)) item.verdict = status.verdicts[item.id] ?? item.verdict;
  }
  draw.drawStatus(status);
  redraw();
}

export function report(error) {
  problem = error.message;
  redraw();
}

// Shows what other tabs have done. With `look`, the server also looks for the recordings again.
export async function refresh(look = "") {
  const [before, ids] = [saves, view.items.map((item) => item.id)];
  const fresh = await ask("/api/status", { ids: ids.join(), look });
  problem = "";
  if (saves === before) takeStatus(fresh);
  if (isTurning || ids.every((id) => id in fresh.verdicts)) return;
  draw.drawRenewal(outbox.dropped);
  await resume(currentDay()?.id ?? null);
}

function fetchPage(day, filters, cursor) {
  const [columns, rows] = layout();
  const query = day ? { day, presence: 1 } : filters;
  return ask("/api/detections", { ...query, ...cursor, size: columns * rows });
}

// No verdict is taken from the start of a turn until the new tiles can be seen.
async function turnTo(nextView, { needsSaving = true } = {}) {
  const turn = ++turns;
  isTurning = true;
  player.stop();
  redraw();
  try {
    if (needsSaving) await outbox.send();
    const next = await nextView();
    if (turn !== turns || !next) return;
    view = next;
    const drawn = draw.drawTiles(view.items, view.layout);
    redraw();
    if (!(await drawn)) await refresh("again");
    if (turn !== turns) return;
    fetchAhead(view).catch(() => {}); // The turn itself will report it.
    arrive();
  } finally {
    if (turn === turns) {
      isTurning = false;
      draw.drawToast(null);
      redraw();
    }
  }
}

async function fetchAhead({ day, filters, items }) {
  if (!items.length) return;
  const page = await fetchPage(day, filters, { after: items.at(-1).key });
  ahead = page.items.map((item) => preload(item, TILE_S));
  if (page.items.length) ahead.push(preload(page.items[0], WIDE_S));
}

const preload = (item, spanS) => Object.assign(new Image(), { src: draw.pictureUrl(item, spanS) });

async function pageView(day, cursor = {}) {
  const filters = Object.fromEntries(new FormData($("#filters")));
  const unsaved = new Map(outbox.changes.map(({ id, verdict }) => [id, verdict]));
  const page = await fetchPage(day, filters, cursor);
  for (const item of page.items) item.verdict = unsaved.get(item.id) ?? item.verdict;
  const selected = Math.max(0, page.items.findIndex(isOpen));
  return { ...page, day, filters, selected, layout: layout() };
}

// The page that holds the first unreviewed detection, so that work goes on where it stopped.
async function resumedView(day) {
  const filters = Object.fromEntries(new FormData($("#filters")));
  const query = day ? { day, presence: 1 } : filters;
  const isDone = day && status.days.find((each) => each.id === day)?.settled;
  const first = await pageView(day);
  if (isDone || query.verdict || first.items.some(isOpen)) return first;
  const [open] = (await ask("/api/detections", { ...query, verdict: "unreviewed", size: 1 })).items;
  return open ? pageView(day, { after: open.key - 1 }) : first;
}

export const resume = (day) => turnTo(() => resumedView(day));
export const showFirstPage = () => turnTo(() => pageView(view.day));
export const reload = () =>
  turnTo(() => pageView(view.day, view.items.length ? { after: view.items[0].key - 1 } : {}));

export function turnPage(step, selectLast = false) {
  if (!view.items.length || (step < 0 && !view.offset)) return;
  const cursor = step > 0 ? { after: view.items.at(-1).key } : { before: view.items[0].key };
  const nextView = async () => {
    const next = await pageView(view.day, cursor);
    if (selectLast) next.selected = next.items.length - 1;
    return next.items.length ? next : null;
  };
  // Verdicts on this page do not change the next, unless they decide the order.
  return turnTo(nextView, { needsSaving: step < 0 || view.filters.sort === "verdict" });
}

function nextOpenDay() {
  const after = status.days.indexOf(currentDay()) + 1;
  return [...status.days.slice(after), ...status.days.slice(0, after)].find((day) => !day.settled);
}

export function setMode(byDay) {
  if (!byDay) return resume(null);
  if (draw.hasDays(status) && !view.day) return resume((nextOpenDay() ?? status.days[0]).id);
}

export function stepDay(step) {
  const day = view.day && status.days[status.days.indexOf(currentDay()) + step];
  if (day) return resume(day.id);
}

export function select(index) {
  if (isTurning) return;
  if (index < 0) return turnPage(-1, true);
  if (index >= view.items.length) return turnPage(1);
  if (index === view.selected) return;
  view.selected = index;
  player.stop();
  redraw();
  arrive();
}

function arrive() {
  if (view.selected + 1 < view.items.length) preload(view.items[view.selected + 1], WIDE_S);
  if ($("#options").autoplay.checked) play();
}

export function play(wide = false) {
  const item = view.items[view.selected];
  if (!item) return;
  const picture = wide ? $("#wide") : $(".picture", $("#grid").children[view.selected]);
  return player
    .toggle(picture, item.id, wide ? WIDE_S : TILE_S, Number($("#options").speed.value))
    .catch(() => report(new Error(`The sound of ${item.filename} cannot be played.`)));
}

export function judge(verdict, { moveOn = true } = {}) {
  const item = view.items[view.selected];
  if (item) return apply([{ id: item.id, verdict }], moveOn ? view.selected + 1 : view.selected);
}

export function rejectRest() {
  const isSeen = (item, index) => $(".fault", $("#grid").children[index]).hidden;
  const rest = view.items.filter((item, index) => isOpen(item) && isSeen(item, index));
  const changes = rest.map(({ id }) => ({ id, verdict: "rejected", only_if: "unreviewed" }));
  return changes.length ? apply(changes, view.items.length) : turnPage(1);
}

async function apply(changes, nextIndex) {
  if (isTurning) return;
  const [turn, wasOpen] = [turns, view.day && !currentDay()?.settled];
  undoSteps.push({ changes, view: { ...view } });
  for (const { id, verdict } of changes) view.items.find((item) => item.id === id).verdict = verdict;
  const saved = outbox.send(changes);
  const isPageDone = nextIndex >= view.items.length;
  const isLast = view.offset + view.items.length >= view.total;
  if (isPageDone && !(wasOpen && (isLast || maySettle()))) return turnPage(1);
  if (!isPageDone) select(nextIndex);
  isTurning = isPageDone;
  redraw();
  await saved;
  if (turn !== turns) return;
  if (wasOpen && currentDay()?.settled) return leaveSettledDay();
  if (!isPageDone) return;
  // At the end of a day that is not settled, some of its detections have been passed over.
  return isLast ? resume(view.day) : turnPage(1);
}

function maySettle() {
  const { changes } = outbox;
  return changes.length >= currentDay()?.unreviewed || changes.some(({ verdict }) => verdict === "confirmed");
}

function leaveSettledDay() {
  draw.drawToast(currentDay());
  return turnTo(async () => {
    await new Promise((resolve) => setTimeout(resolve, SETTLED_PAUSE_MS));
    const day = nextOpenDay();
    return day ? resumedView(day.id) : null;
  });
}

// Goes back to the page as it was. A verdict that another tab has changed since then stands.
export async function undo() {
  const step = undoSteps.pop();
  if (!step) return;
  draw.drawToast(null);
  await turnTo(async () => {
    const applied = step.changes.filter((change) => change.replaced);
    await outbox.send(applied.map(({ id, verdict, replaced }) => ({ id, verdict: replaced, only_if: verdict })));
    const { verdicts } = await ask("/api/status", { ids: step.view.items.map((item) => item.id).join() });
    for (const item of step.view.items) item.verdict = verdicts[item.id] ?? item.verdict;
    for (const [name, value] of Object.entries(step.view.filters)) $("#filters")[name].value = value;
    return step.view;
  });
}
