// Keys, clicks and forms.

import * as draw from "./draw.js";
import * as grid from "./grid.js";
import * as player from "./player.js";
import * as recording from "./recording.js";
import { ask } from "./server.js";
import * as tab from "./tab.js";

const { $ } = draw;
const REFRESH_MS = 3000;
const DOUBLE_CLICK_MS = 500;
const options = $("#options");

const run = async (action) => {
  try {
    await action();
  } catch (error) {
    tab.report(error);
  }
};
// Not `onclick` and its like, whose handlers cancel the event by returning false.
const on = (selector, type, handle) => $(selector).addEventListener(type, (event) => run(() => handle(event)));

const judge = (verdict, how) => tab.pane.judge({ verdict }, how);
const withdraw = () => judge("unreviewed", { moveOn: false });
let adding = Promise.resolve(); // Until a box is saved, undo would take the step before it.
const inGrid = () => tab.pane === grid;
const KEYS = {
  "c 1": () => judge("confirmed"),
  "x 2": () => judge("rejected"),
  "u 3": () => judge("unsure"),
  "delete backspace 0": withdraw,
  l: relabel,
  t: takeNote,
  "shift+x": () => tab.pane.rejectRest?.(),
  z: () => adding.then(tab.undo),
  arrowleft: () => tab.pane.move(-1, 0),
  arrowright: () => tab.pane.move(1, 0),
  arrowup: () => tab.pane.move(0, -1),
  arrowdown: () => tab.pane.move(0, 1),
  "n pagedown": () => tab.pane.turnPage(1),
  "b pageup": () => tab.pane.turnPage(-1),
  space: () => tab.pane.play(),
  w: () => playWide(),
  s: () => setOption(() => (options.speed.selectedIndex = (options.speed.selectedIndex + 1) % options.speed.length)),
  a: () => setOption(() => (options.autoplay.checked = !options.autoplay.checked)),
  d: () => showGrid(inGrid() ? grid.mode() === "list" : true),
  r: () => (inGrid() ? showRecording() : showGrid(grid.mode() === "days")),
  ",": () => (inGrid() ? grid.stepDay(-1) : recording.stepCall(-1)),
  ".": () => (inGrid() ? grid.stepDay(1) : recording.stepCall(1)),
  "+ =": () => tab.pane.zoomTime?.(1 / 2),
  "-": () => tab.pane.zoomTime?.(2),
  "]": () => tab.pane.zoomFrequency?.(1 / 2),
  "[": () => tab.pane.zoomFrequency?.(2),
  enter: () => tab.pane.finishStretch?.(),
  escape: draw.clearNotices,
  "?": () => $("#help").showModal(),
};
const actions = new Map(Object.entries(KEYS).flatMap(([keys, action]) => keys.split(" ").map((key) => [key, action])));

function showPane(pane) {
  player.stop();
  tab.show(pane);
}

function showGrid(byDay) {
  showPane(grid);
  return grid.setMode(byDay);
}

function showRecording() {
  const call = tab.pane.selected();
  showPane(recording);
  return recording.open(call && { ...call, shift: 0 });
}

function setOption(change) {
  change();
  localStorage.options = JSON.stringify(Object.fromEntries(new FormData(options)));
}

function playWide(fromShare) {
  const call = tab.pane.selected();
  const view = call && tab.viewOf(call.label);
  return call && player.toggle($("#wide"), `/audio/${call.id}.wav`, { span: view.wide_s }, view, fromShare);
}

// Resolves to the text, or to null if the analyst cancels or the selection has moved meanwhile.
async function askText(dialog, value) {
  const call = tab.pane.selected();
  Object.assign(dialog, { returnValue: "" }).showModal();
  Object.assign($("input", dialog), { value }).select();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "save") return null;
  if (call.id === tab.pane.selected()?.id) return $("input", dialog).value.trim().replace(/\s+/g, " ");
  tab.notify("Not saved, as the page has turned meanwhile.");
  return null;
}

let lastLabel = "";
async function relabel() {
  const call = tab.pane.selected();
  const typed = call && (await askText($("#label-dialog"), tab.ledger.mine(call.id).other_label || lastLabel));
  if (!typed) return;
  const known = [...$("#known-labels").options].map((option) => option.value);
  lastLabel = known.find((label) => label.toLowerCase() === typed.toLowerCase()) ?? typed;
  return lastLabel === call.label ? judge("confirmed") : tab.pane.judge({ verdict: "rejected", other_label: lastLabel });
}

async function takeNote() {
  const call = tab.pane.selected();
  const note = call && (await askText($("#note-dialog"), tab.ledger.mine(call.id).note));
  if (typeof note === "string") return tab.pane.judge({ note }, { moveOn: false });
}

let wasKeyLast = false;
addEventListener("pointerdown", () => (wasKeyLast = false));
addEventListener("keydown", (event) => {
  wasKeyLast = true;
  if ($("dialog[open]") || !tab.status) return;
  const key = event.key === " " ? "space" : event.key.toLowerCase();
  const field = event.target.closest("input, select");
  if (field && (key === "escape" || (key === "enter" && !field.closest("#moved") && !isMenuOpen(field)))) field.blur();
  if (field || (["space", "enter"].includes(key) && event.target.matches("button"))) return;
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const action = (event.shiftKey && actions.get(`shift+${key}`)) || actions.get(key);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not judge tiles that nobody has looked at.
  if (!event.repeat || /^(arrow|page)/.test(key)) run(action);
});

// After the mouse has used a control, keys reach the tiles again. A menu that is open, or that is
// worked by keys, keeps them: its next letter is no verdict.
const isMenuOpen = (field) => CSS.supports("selector(:open)") && field.matches(":open");
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
addEventListener("change", ({ target }) => {
  if (!wasKeyLast && target.matches("select, [type=checkbox], [type=range]") && !isMenuOpen(target)) target.blur();
});

// The second half of a double click must not act on tiles that the first half has brought.
let lastClick = {};
function isEcho(event, button, isOnce) {
  const isRepeat = button === lastClick.button && (event.detail > 1 || event.timeStamp - lastClick.at < DOUBLE_CLICK_MS);
  if (!isRepeat) lastClick = { button, turns: grid.turns };
  lastClick.at = event.timeStamp;
  return isRepeat && (isOnce || (event.detail > 1 && lastClick.turns !== grid.turns));
}

for (const button of document.querySelectorAll("[data-key]")) {
  button.addEventListener("click", (event) => {
    const isGuarded = "once" in button.dataset || "verdict" in button.dataset;
    if (!isGuarded) lastClick = {}; // A click elsewhere ends a double click.
    if (!(isGuarded && isEcho(event, button, "once" in button.dataset))) run(actions.get(button.dataset.key));
  });
}
on("#mode-list", "click", () => showGrid(false));
on("#mode-days", "click", () => showGrid(true));
on("#mode-recording", "click", showRecording);
on("#mode-audit", "click", () => {
  showPane(recording);
  return recording.openAudit();
});
on("#go-on", "click", grid.goOn);
on("#arrivals", "click", () => {
  draw.drawArrivals(null);
  return grid.goOn();
});
on("#class", "change", grid.changeClass);
on("#days", "click", ({ target }) => target.closest("button") && grid.resume(target.closest("button").value));
on("#grid", "click", (event) => {
  const [tile, button] = [event.target.closest(".tile"), event.target.closest("button")];
  if (!tile || event.detail > 1) return;
  const wasSelected = tile.dataset.id === grid.selected()?.id;
  const { verdict, play } = button?.dataset ?? {};
  grid.select(Number(tile.dataset.index));
  if (tile.dataset.id !== grid.selected()?.id) return; // The page is turning.
  if (verdict) return verdict === tab.ledger.mine(tile.dataset.id).verdict ? withdraw() : judge(verdict, { moveOn: false });
  if (wasSelected || (play !== undefined && !options.autoplay.checked)) return grid.play();
});
on("#queries", "click", ({ target }) => {
  const query = target.closest("figure");
  return query && player.toggle(query, `/query/${query.dataset.number}.wav`, {}, tab.viewOf(""));
});

// A place in a picture, as shares of its width and height from the top left.
function shares({ clientX, clientY }, picture) {
  const { left, top, width, height } = picture.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((share) => Math.max(0, Math.min(share, 1)));
}

on("#wide", "click", (event) => playWide(shares(event, $("#wide"))[0]));
for (const type of ["load", "error"]) {
  on("#wide img", type, ({ target }) => (target.style.opacity = type === "load" ? "" : 0));
}

const canvas = $("#canvas");
let drag = null;
on("#canvas", "pointerdown", (event) => {
  if (event.button || event.target.closest("button")) return;
  canvas.setPointerCapture(event.pointerId);
  drag = event;
});
on("#canvas", "pointermove", (event) => {
  if (!drag) return;
  const [from, to] = [shares(drag, canvas), shares(event, canvas)];
  const [left, top] = [0, 1].map((axis) => `${100 * Math.min(from[axis], to[axis])}%`);
  const [width, height] = [0, 1].map((axis) => `${100 * Math.abs(from[axis] - to[axis])}%`);
  Object.assign(Object.assign($("#band"), { hidden: false }).style, { left, top, width, height });
});
for (const type of ["pointerup", "pointercancel"]) {
  on("#canvas", type, async (event) => {
    const from = drag;
    drag = null;
    if (from && type === "pointerup") {
      const distancePx = [event.clientX - from.clientX, event.clientY - from.clientY].map(Math.abs);
      await (adding = run(() => recording.release(shares(from, canvas), shares(event, canvas), distancePx)));
    }
    $("#band").hidden = true;
  });
}
on("#canvas", "wheel", (event) => {
  event.preventDefault();
  const [[x, y], factor] = [shares(event, canvas), 2 ** Math.max(-1, Math.min((event.deltaY || event.deltaX) / 240, 1))];
  if (event.shiftKey) return recording.zoomFrequency(factor, 1 - y);
  return Math.abs(event.deltaX) > Math.abs(event.deltaY) ? recording.turnPage(event.deltaX / 800) : recording.zoomTime(factor, x);
});
on("#marks", "click", ({ target }) => target.matches("button") && recording.select(target.parentElement.dataset.id));
on("#scrub", "input", ({ target }) => recording.seek(Number(target.value)));
on("#browse", "change", ({ target }) => recording.changeSource(target));

for (const form of ["#filters", "#browse", "#options"]) on(form, "submit", (event) => event.preventDefault());
on("#filters", "change", grid.showFirstPage);
on("#options", "change", ({ target }) => {
  setOption(() => {});
  if (target === options.layout) return grid.fitPage();
  if (target !== options.palette && target !== options.contrast) return;
  draw.drawQueries(tab.status.queries);
  return Promise.all([grid.redrawPictures(), inGrid() || recording.redrawPictures()]);
});
on("#moved", "submit", async (event) => {
  event.preventDefault();
  $("#moved-answer").textContent = "Looking…";
  try {
    const { found } = await ask("/api/recordings", {}, { folder: event.target.folder.value });
    $("#moved-answer").textContent = `${found} found there.`;
    document.activeElement.blur();
    await tab.refresh();
  } catch (error) {
    $("#moved-answer").textContent = error.message;
  }
});
addEventListener("resize", () => {
  draw.drawLayout();
  tab.redraw();
});
addEventListener("beforeunload", (event) => tab.ledger.unsaved.length && event.preventDefault());

for (const [name, value] of Object.entries(JSON.parse(localStorage.options ?? "{}"))) {
  if (name === "autoplay") options.autoplay.checked = true;
  else if (name === "contrast" || [...(options[name] ?? [])].some((option) => option.value === value)) options[name].value = value;
}
tab.show(grid);
await run(async () => {
  await tab.refresh();
  await grid.resume(null);
});
const refresh = () => document.hidden || run(tab.refresh);
setInterval(refresh, REFRESH_MS);
addEventListener("focus", refresh);
