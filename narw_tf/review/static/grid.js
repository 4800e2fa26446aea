// The grid of tiles: all detections, or one day's. A tile stays in its place until the page turns.
//
// All that changes the view runs within `tab.act`, so no two changes overlap.

import * as draw from "./draw.js";
import * as player from "./player.js";
import { ask, away, pause } from "./server.js";
import * as tab from "./tab.js";
import { isOpen, status } from "./tab.js";

const { $ } = draw;
const SETTLED_PAUSE_MS = 700; // Long enough to read, and for a key that is on its way to miss.
const PICTURES_MS = 5000; // A page is shown by then. Its tiles that are still loading take no verdict.

// `day` is set in the day-by-day mode, and `query` is what the items were fetched with. Past the
// last tile nothing is `selected`, so that no key can judge it again.
let view = { day: null, query: {}, items: [], selected: null, place: { offset: 0, shown: 0, total: 0 } };
let isTurning = true;
let ahead = []; // Holds the next page's pictures in the browser's memory.

export const calls = () => view.items;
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
  if (away) showQuery();
  $("#previous").disabled = isLearning() ? !view.previous : !view.place.offset;
  $("#next").disabled = isLastPage() && !canLeaveDay();
  $("#grid").ariaBusy = isTurning;
  $("#empty").hidden = view.items.length > 0 || isTurning;
  $("#empty").textContent = view.day ? "No detections on this day." : "No detections to show.";
  draw.drawSelection(view, tab.opinions);
  draw.drawDays(status, currentDay());
  draw.drawEnd(!selected() && !isTurning, status, Boolean(view.day));
}

// Makes the filters say what the tiles were fetched with.
function showQuery() {
  if (view.day || !view.query.sort) return;
  for (const field of $("#filters")) field.value = view.query[field.name] ?? "";
}

export function takeStatus(askedIds, earlier, isBack) {
  const shown = view;
  const later = (action) => tab.act(() => view === shown && action(), { moves: false });
  if (status.detections > earlier.detections) draw.drawArrivals(status.detections - earlier.detections);
  if (!view.query.sort && !view.day && isBack) return later(() => resume(null));
  if (askedIds !== ids(view.items).join()) return;
  view.place = status.place;
  const gone = view.items.filter((item) => item.kind === "detection" && tab.isGone(item));
  if (gone.length && gone.length === view.items.length && !view.wasReplaced) {
    view.wasReplaced = true;
    tab.notify("A new scan has replaced the detections.");
    return later(() => resume(currentDay()?.id ?? null));
  }
  if ((isBack || status.missing.count < earlier.missing.count) && view.items.some((item) => item.fault)) redrawPictures();
  if (status.detections > earlier.detections && view.items.length < pageSize()) {
    later(() => (view.items.length ? fillPage(view.items) : resume(view.day)));
  }
}

async function fetchPage(query, cursor) {
  const page = await ask("api/detections", { size: pageSize(), ...query, reviewer: tab.reviewer, ...cursor });
  tab.learn(page);
  return page;
}

// The new tiles take the place of the old ones at once, when their pictures have come.
async function turnTo(nextView) {
  isTurning = true;
  player.stop();
  tab.redraw();
  try {
    const next = await nextView();
    if (!next) return;
    const tiles = draw.makeTiles(next.items, tab.viewOf);
    await Promise.race([draw.drawPictures(tiles, next.items, tab.viewOf).then(tab.redraw), pause(PICTURES_MS)]);
    draw.drawTiles(tiles);
    view = next;
    tab.changeScene();
    if (view.items.some((item) => item.fault)) tab.refresh("again").catch(tab.report);
    fetchAhead(view).catch(() => {}); // The turn itself will report it.
    arrive();
  } catch (error) {
    showQuery();
    throw error;
  } finally {
    isTurning = false;
    draw.drawToast(null);
    tab.redraw();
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

function preload(item, span) {
  return Object.assign(new Image(), { fetchPriority: "low", src: draw.pictureUrl(item, tab.viewOf(item.label)[span]) });
}

const queryFor = (day) => (day ? { day, presence: 1, of: $("#class").value } : Object.fromEntries(new FormData($("#filters"))));

async function pageView(day, query, cursor = {}) {
  const { items, offset, total, records } = await fetchPage(query, cursor);
  const isToDo = (item) => (query.verdict === "not_mine" ? tab.mine(item) : records[item.id].result).verdict === "unreviewed";
  const place = { offset, shown: items.length, total };
  const first = items.length ? Math.max(items.findIndex(isToDo), 0) : null;
  return { day, query: { ...query, skip: cursor.skip }, items, place, selected: first, isDone: !items.some(isToDo) };
}

// The page that holds the first unreviewed detection, so that work goes on where it stopped.
async function resumedView(day) {
  const query = queryFor(day);
  const first = await pageView(day, query);
  if (isLearning(first) && !first.items.length && first.place.total) {
    $("#filters").sort.value = "score"; // All are judged, so nothing is left to order.
    return pageView(day, queryFor(day));
  }
  if (status.days.find(({ id }) => id === day)?.settled || query.verdict || !first.isDone) return first;
  const [open] = (await fetchPage(query, { verdict: "unreviewed", size: 1 })).items;
  return open ? pageView(day, query, { after: open.key - 1 }) : first;
}

export const resume = (day) => turnTo(() => resumedView(day));

export function applyFilters() {
  const query = queryFor(null);
  if (view.day || Object.entries(query).every(([name, value]) => view.query[name] === value)) return;
  return turnTo(() => pageView(null, query));
}

export function goOn() {
  if (view.day) return resume(nextOpenDay()?.id ?? view.day);
  $("#filters").reset();
  return resume(null);
}

export function redrawPictures() {
  draw.drawPictures([...$("#grid").children], view.items, tab.viewOf).then(tab.redraw);
}

// Keeps the selection when the number of tiles changes.
export function fitPage() {
  const size = pageSize();
  const first = Math.floor(Math.min(view.selected ?? Infinity, Math.max(view.items.length - 1, 0)) / size) * size;
  return fillPage(view.items.slice(first, first + size), first);
}

// Adds tiles after those that are kept. Where the whole list fits, they may be from anywhere in it.
async function fillPage(kept, dropped = 0) {
  await turnTo(async () => {
    const isWhole = view.place.total <= pageSize() || !kept.length;
    const { items } = await fetchPage(view.query, isWhole ? {} : cursorAfter({ ...view, items: kept }));
    const all = [...kept, ...items.filter((item) => !ids(kept).includes(item.id))].slice(0, pageSize());
    return { ...view, items: all, selected: view.selected === null ? null : view.selected - dropped };
  });
  await tab.refresh();
}

export function turnPage(step, selectLast = false) {
  if (step > 0 && isLastPage() && canLeaveDay()) return leaveSettledDay();
  if (!view.items.length || (step < 0 && $("#previous").disabled)) return;
  const from = view;
  if (step < 0 && isLearning()) return goBack({ ...from.previous, selected: selectLast ? from.previous.items.length - 1 : 0 });
  return turnTo(async () => {
    const cursor = step > 0 ? cursorAfter(from) : { before: from.items[0].key, anchor: from.items[0].id };
    const next = await pageView(from.day, from.query, cursor);
    if (selectLast) next.selected = next.items.length - 1;
    return next.items.length ? { ...next, previous: isLearning() && from } : null;
  });
}

function nextOpenDay() {
  const after = status.days.indexOf(currentDay()) + 1;
  return [...status.days.slice(after), ...status.days.slice(0, after)].find((day) => !day.settled);
}

const canLeaveDay = () => Boolean(currentDay()?.settled && nextOpenDay());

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
  $("#grid").children[view.selected].scrollIntoView({ block: "nearest" });
  if (view.selected + 1 < view.items.length) preload(view.items[view.selected + 1], "wide_s");
  if ($("#options").autoplay.checked) play();
}

export function play() {
  if (!selected()) return;
  const [{ id, sound }, look] = [selected(), tab.viewOf(selected().label)];
  player.toggle($(".picture", $("#grid").children[view.selected]), `audio/${id}.wav`, { sound, span: look.tile_s }, look);
}

// After a verdict the selection can `moveOn`, and a day that it has settled is left unless it `stays`.
export function judge(call, edit, { moveOn = false, stays = false, seen } = {}) {
  if (!tab.isRefused(call.fault, edit)) return apply([call], edit, view.selected + moveOn, stays, seen);
}

export function rejectRest() {
  const open = view.items.filter(isOpen);
  const [shown, edit] = [open.filter((item) => !item.fault), { verdict: "rejected" }];
  const isHeldUp = tab.isRefused(open.find((item) => item.fault)?.fault, edit);
  if (shown.length) return apply(shown, edit, view.items.length);
  return isHeldUp ? undefined : turnPage(1);
}

async function apply(items, edit, nextIndex, stays = false, seen = undefined) {
  const [wasOpen, before] = [view.day && !currentDay()?.settled, { ...view }];
  const saved = await tab.give(items, edit, () => goBack(before), seen);
  // After a refusal the page stays, so that the analyst sees what stands instead.
  if (stays || saved.length < items.length || !view.items.includes(items[0])) return;
  const isPageDone = nextIndex >= view.items.length;
  if (isPageDone) view.selected = null;
  else select(nextIndex);
  if (wasOpen && currentDay()?.settled) return leaveSettledDay();
  if (!isPageDone) return;
  // At the end of a day that is not settled, some of its detections have been passed over.
  return wasOpen && isLastPage() ? resume(view.day) : turnPage(1);
}

function leaveSettledDay() {
  const day = nextOpenDay();
  if (!day) return void (view.selected = null);
  draw.drawToast(currentDay());
  return turnTo(() => pause(SETTLED_PAUSE_MS).then(() => resumedView(day.id)));
}

async function goBack(before) {
  if (before.items === view.items) return before.selected === null || select(before.selected);
  await turnTo(async () => before);
  showQuery();
  await tab.refresh();
}
