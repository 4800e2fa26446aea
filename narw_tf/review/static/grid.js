// The grid of tiles: all detections, or one day's. A tile stays in its place until the page turns.

import * as draw from "./draw.js";
import * as player from "./player.js";
import { ask } from "./server.js";
import * as tab from "./tab.js";
import { isOpen, ledger, status } from "./tab.js";

const { $ } = draw;
const SETTLED_PAUSE_MS = 700; // Long enough to read, and for a key that is on its way to miss.

// `day` is set in the day-by-day mode, and `query` is what the items were fetched with. Past the
// last tile nothing is `selected`, so that no key can judge it again.
let view = { day: null, query: {}, items: [], selected: null, place: { offset: 0, shown: 0, total: 0 } };
let isTurning = false;
let isAtEnd = false;
let ahead = []; // Holds the next page's pictures in the browser's memory.
export let turns = 0; // Counts the changes of page, so that a late answer is dropped.

export const selected = () => view.items[view.selected];
export const mode = () => (view.day ? "days" : "list");
export const isBlind = () => view.query.verdict === "not_mine";
export const statusQuery = () => ({ ...view.query, ids: ids(view.items).join(), place: 1, of: $("#class").value });

const ids = (items) => items.map((item) => item.id);
const pageSize = () => draw.layout()[0] * draw.layout()[1];
const currentDay = () => status.days.find((day) => day.id === view.day);
const isLastPage = ({ place } = view) => place.offset + place.shown >= place.total;
const isLearning = ({ query } = view) => query.sort === "likeliest";

export function redraw() {
  $("#previous").disabled = isLearning() ? !view.previous : !view.place.offset;
  $("#next").disabled = isLastPage();
  $("#grid").setAttribute("aria-busy", isTurning);
  $("#empty").hidden = view.items.length > 0 || isTurning;
  $("#empty").textContent = view.day ? "No detections on this day." : "No detections to show.";
  draw.drawSelection(view, tab.opinions);
  draw.drawDays(status, currentDay());
  draw.drawEnd(isAtEnd && !selected() && !isTurning, status, Boolean(view.day));
}

export async function takeStatus(askedIds, earlier) {
  if (isTurning || askedIds !== ids(view.items).join()) return;
  view.place = status.place;
  const gone = view.items.filter((item) => !item.is_added && !(item.id in status.verdicts));
  if (gone.length && gone.length === view.items.length) {
    tab.notify("A new scan has replaced the detections.");
    return resume(currentDay()?.id ?? null);
  }
  for (const item of gone) item.fault = "A new scan has removed this detection.";
  const mayHaveCome = status.revision[0] !== earlier.revision[0] || status.missing.count < earlier.missing.count;
  if (mayHaveCome && view.items.some((item) => item.fault)) await redrawPictures();
  if (status.detections > earlier.detections) {
    draw.drawArrivals(status.detections - earlier.detections);
    if (view.items.length < pageSize()) await (view.items.length ? fillPage(view.items) : resume(view.day));
  }
}

async function fetchPage(query, cursor) {
  const page = await ask("/api/detections", { size: pageSize(), ...query, ...cursor });
  ledger.learn(page);
  return page;
}

// No verdict is taken from the start of a turn until the new tiles can be seen.
async function turnTo(nextView, { needsSaving = true } = {}) {
  const turn = ++turns;
  [isTurning, isAtEnd] = [true, false];
  player.stop();
  tab.redraw();
  try {
    if (needsSaving) await ledger.saved();
    const next = await nextView();
    if (turn !== turns || !next) return;
    view = next;
    const drawn = draw.drawTiles(view.items, tab.viewOf);
    tab.redraw();
    await drawn;
    if (turn !== turns) return;
    fetchAhead(view).catch(() => {}); // The turn itself will report it.
    arrive();
  } finally {
    if (turn === turns) {
      [isTurning, isAtEnd] = [false, !selected()];
      draw.drawToast(null);
      tab.redraw();
      // The counts of a page that was fetched while verdicts were on their way are out of date.
      tab.refresh(view.items.some((item) => item.fault) ? "again" : "").catch(() => {});
    }
  }
}

function cursorAfter(from) {
  if (!isLearning(from)) return { after: from.items.at(-1).key, anchor: from.items.at(-1).id };
  const staysListed = ![undefined, "", "unreviewed"].includes(from.query.verdict);
  const passed = from.items.filter((item) => staysListed || isOpen(item));
  return { skip: [...(from.query.skip ?? []), ...ids(passed)] };
}

async function fetchAhead(from) {
  if (isLastPage(from)) return;
  const { items } = await fetchPage(from.query, cursorAfter(from));
  ahead = items.map((item) => preload(item, "tile_s"));
  if (items.length) ahead.push(preload(items[0], "wide_s"));
}

const preload = (item, span) => Object.assign(new Image(), { src: draw.pictureUrl(item, tab.viewOf(item.label)[span]) });

const queryFor = (day) => (day ? { day, presence: 1, of: $("#class").value } : Object.fromEntries(new FormData($("#filters"))));

async function pageView(day, query, cursor = {}) {
  const { items, offset, total } = await fetchPage(query, cursor);
  const hasVerdict = (item) => (query.verdict === "not_mine" ? ledger.mine(item.id) : item).verdict !== "unreviewed";
  const first = items.findIndex((item) => !hasVerdict(item) && !ledger.isUnsaved(item.id));
  const place = { offset, shown: items.length, total };
  return { day, query: { ...query, skip: cursor.skip }, items, place, selected: items.length ? Math.max(first, 0) : null };
}

// The page that holds the first unreviewed detection, so that work goes on where it stopped.
async function resumedView(day) {
  const query = queryFor(day);
  const first = await pageView(day, query);
  if (isLearning(first) && !first.items.length) return pageView(day, { ...query, sort: "score" });
  const isDone = status.days.find((each) => each.id === day)?.settled;
  if (isDone || query.verdict || first.items.some((item) => item.verdict === "unreviewed")) return first;
  const [open] = (await fetchPage(query, { verdict: "unreviewed", size: 1 })).items;
  return open ? pageView(day, query, { after: open.key - 1 }) : first;
}

export const resume = (day) => turnTo(() => resumedView(day));
export const showFirstPage = () => turnTo(() => pageView(view.day, queryFor(view.day)));

export function goOn() {
  if (view.day) return resume(nextOpenDay()?.id ?? view.day);
  $("#filters").reset();
  return resume(null);
}

export async function redrawPictures() {
  await draw.drawPictures(view.items, tab.viewOf);
  tab.redraw();
}

// Keeps the selection when the number of tiles changes.
export function fitPage() {
  const size = pageSize();
  const first = Math.floor(Math.min(view.selected ?? Infinity, Math.max(view.items.length - 1, 0)) / size) * size;
  return fillPage(view.items.slice(first, first + size), first);
}

// Adds tiles after those that are kept. Where the whole list fits, they may be from anywhere in it.
function fillPage(kept, dropped = 0) {
  const fill = async () => {
    const isWhole = view.place.total <= pageSize() || !kept.length;
    const { items } = await fetchPage(view.query, isWhole ? {} : cursorAfter({ ...view, items: kept }));
    const all = [...kept, ...items.filter((item) => !ids(kept).includes(item.id))].slice(0, pageSize());
    return { ...view, items: all, selected: view.selected === null ? null : view.selected - dropped };
  };
  return turnTo(fill, { needsSaving: false });
}

export function turnPage(step, selectLast = false) {
  if (!view.items.length || (step < 0 && $("#previous").disabled)) return;
  const from = view;
  const nextView = async () => {
    if (step < 0 && isLearning()) return { ...from.previous, selected: selectLast ? from.previous.items.length - 1 : 0 };
    const cursor = step > 0 ? cursorAfter(from) : { before: from.items[0].key, anchor: from.items[0].id };
    const next = await pageView(from.day, from.query, cursor);
    if (selectLast) next.selected = next.items.length - 1;
    return next.items.length ? { ...next, previous: isLearning() && from } : null;
  };
  // Verdicts on this page do not change the next, unless they decide the order.
  return turnTo(nextView, { needsSaving: step < 0 || isLearning() || view.query.sort === "verdict" });
}

function nextOpenDay() {
  const after = status.days.indexOf(currentDay()) + 1;
  return [...status.days.slice(after), ...status.days.slice(0, after)].find((day) => !day.settled);
}

export function setMode(byDay) {
  if (byDay && !draw.hasDays(status)) return;
  if (byDay === Boolean(view.day)) return tab.refresh();
  if (!byDay) return resume(null);
  return nextOpenDay() ? resume(nextOpenDay().id) : turnTo(async () => ({ ...(await resumedView(status.days[0].id)), selected: null }));
}

export async function changeClass() {
  await tab.refresh();
  return resume(nextOpenDay()?.id ?? view.day);
}

export function stepDay(step) {
  const day = view.day && status.days[status.days.indexOf(currentDay()) + step];
  if (day) return resume(day.id);
}

export function move(columns, rows) {
  const step = columns + rows * draw.layout()[0];
  if (view.selected !== null) return select(view.selected + step);
  return step < 0 ? select(view.items.length - 1) : turnPage(1);
}

export function select(index) {
  if (isTurning) return;
  if (index < 0) return turnPage(-1, true);
  if (index >= view.items.length) return turnPage(1);
  if (index === view.selected) return;
  view.selected = index;
  player.stop();
  tab.redraw();
  arrive();
}

function arrive() {
  if (!selected()) return;
  if (view.selected + 1 < view.items.length) preload(view.items[view.selected + 1], "wide_s");
  if ($("#options").autoplay.checked) play().catch(tab.report);
}

export async function play() {
  if (!selected()) return;
  const look = tab.viewOf(selected().label);
  await player.toggle($(".picture", $("#grid").children[view.selected]), `/audio/${selected().id}.wav`, { span: look.tile_s }, look);
}

export function judge(edit, { moveOn = true } = {}) {
  if (isTurning || !selected() || tab.isRefused(selected().fault, edit)) return;
  return apply([selected()], edit, view.selected + moveOn);
}

export function rejectRest() {
  if (isTurning || !selected()) return;
  const open = view.items.filter(isOpen);
  const [seen, edit] = [open.filter((item) => !item.fault), { verdict: "rejected" }];
  const isHeldUp = tab.isRefused(open.find((item) => item.fault)?.fault, edit);
  if (seen.length) return apply(seen, edit, view.items.length, { unlessChanged: true });
  return isHeldUp ? undefined : turnPage(1);
}

async function apply(items, edit, nextIndex, options) {
  const [turn, wasOpen, before] = [turns, view.day && !currentDay()?.settled, { ...view }];
  tab.give(items, edit, () => goBack(before), options);
  const isPageDone = nextIndex >= view.items.length;
  if (isPageDone) view.selected = null;
  else select(nextIndex);
  tab.redraw();
  if (isPageDone && !(wasOpen && (isLastPage() || maySettle()))) return turnPage(1);
  if (!wasOpen) return;
  await ledger.saved();
  if (turn !== turns) return;
  if (currentDay()?.settled) return leaveSettledDay();
  if (!isPageDone) return;
  // At the end of a day that is not settled, some of its detections have been passed over.
  return isLastPage() ? resume(view.day) : turnPage(1);
}

function maySettle() {
  const changes = ledger.unsaved.map(({ change }) => change);
  return changes.length >= currentDay()?.unreviewed || changes.some(({ verdict }) => verdict === "confirmed");
}

function leaveSettledDay() {
  const day = nextOpenDay();
  if (!day) return turnTo(async () => void (view.selected = null));
  draw.drawToast(currentDay());
  return turnTo(async () => {
    await new Promise((resolve) => setTimeout(resolve, SETTLED_PAUSE_MS));
    return resumedView(day.id);
  });
}

function goBack(before) {
  if (before.items === view.items && !isTurning) return select(before.selected) ?? tab.redraw();
  if (!before.day) for (const field of $("#filters")) field.value = before.query[field.name] ?? "";
  return turnTo(async () => before, { needsSaving: false });
}
