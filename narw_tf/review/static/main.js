// Keys, clicks and forms.

import * as draw from "./draw.js";
import * as grid from "./grid.js";
import * as player from "./player.js";
import * as recording from "./recording.js";
import { away, pause, send } from "./server.js";
import * as tab from "./tab.js";

const { $ } = draw;
const REFRESH_MS = 2000;
const TYPING_MS = 300;
const DOUBLE_CLICK_MS = 500;
const options = $("#options");

// Not `onclick` and its like, whose handlers cancel the event by returning false.
const on = (selector, type, handle) => $(selector).addEventListener(type, handle);
const inGrid = () => tab.pane === grid;
const inTurn = (action) => () => tab.act(action);
const onSelected = (action) => () => tab.actOnSelected(action);
const judge = (verdict, moveOn) => onSelected((call, isInView) => tab.pane.judge(call, { verdict }, { moveOn: moveOn && isInView }));

const KEYS = {
  "c 1": judge("confirmed", true),
  "x 2": judge("rejected", true),
  "u 3": judge("unsure", true),
  "delete backspace 0": judge("unreviewed", false),
  l: onSelected(relabel),
  t: onSelected(takeNote),
  "shift+x": onSelected((_, isInView) => isInView && tab.pane.rejectRest?.()),
  f: onSelected((call) => void (inGrid() || recording.findMore(call).catch(tab.report))),
  z: inTurn(tab.undo),
  arrowleft: inTurn(() => tab.pane.move(-1, 0)),
  arrowright: inTurn(() => tab.pane.move(1, 0)),
  arrowup: inTurn(() => tab.pane.move(0, -1)),
  arrowdown: inTurn(() => tab.pane.move(0, 1)),
  "n pagedown": inTurn(() => tab.pane.turnPage(1)),
  "b pageup": inTurn(() => tab.pane.turnPage(-1)),
  space: inTurn(() => tab.pane.play()),
  w: inTurn(() => playWide()),
  s: () => setOption(() => (options.speed.selectedIndex = (options.speed.selectedIndex + 1) % options.speed.length)),
  a: () => setOption(() => (options.autoplay.checked = !options.autoplay.checked)),
  d: inTurn(() => showGrid(inGrid() ? grid.mode() === "list" : true)),
  r: inTurn(() => (inGrid() ? showRecording() : showGrid(grid.mode() === "days"))),
  ",": inTurn(() => (inGrid() ? grid.stepDay(-1) : recording.stepCall(-1))),
  ".": inTurn(() => (inGrid() ? grid.stepDay(1) : recording.stepCall(1))),
  "+ =": inTurn(() => tab.pane.zoomTime?.(1 / 2)),
  "-": inTurn(() => tab.pane.zoomTime?.(2)),
  "]": inTurn(() => tab.pane.zoomFrequency?.(1 / 2)),
  "[": inTurn(() => tab.pane.zoomFrequency?.(2)),
  enter: () => {
    const scene = tab.sceneNumber(); // A second press must not finish a stretch that nobody has seen.
    return tab.act(() => scene === tab.sceneNumber() && tab.pane.finishStretch?.());
  },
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
  if (!call) return;
  const view = tab.viewOf(call.label);
  player.toggle($("#wide"), `audio/${call.id}.wav`, { sound: call.sound, span: view.wide_s }, view, fromShare);
}

// The selection stays, so that a note can follow. What the dialog opened with is what was `seen`.
let lastLabel = "";
async function relabel(call) {
  const seen = tab.seenOf([call]);
  const classes = tab.status.views.map(({ label }) => label).filter((label) => label !== call.label);
  const form = await tab.askForm($("#label-dialog"), ({ known, typed }) => {
    const usual = tab.mine(call).other_label || lastLabel;
    draw.drawChoices(known, [["None of them", ""], ...classes.map((label) => [label, label])]);
    known.parentElement.hidden = !classes.length;
    known.value = classes.includes(usual) ? usual : "";
    Object.assign(typed, { value: known.value || usual === call.label ? "" : usual }).select();
  });
  const text = form?.typed.value.trim().replace(/\s+/g, " ");
  if (!text && !form?.known.value) return;
  const earlier = [...$("#other-labels").options].find(({ value }) => value.toLowerCase() === text.toLowerCase());
  lastLabel = form.known.value || (earlier?.value ?? text);
  const edit = lastLabel === call.label ? { verdict: "confirmed" } : { verdict: "rejected", other_label: lastLabel };
  return tab.pane.judge(call, edit, { stays: true, seen });
}
on("#label-dialog [name=known]", "input", ({ target }) => (target.form.typed.value = ""));
on("#label-dialog [name=typed]", "input", ({ target }) => (target.form.known.value = ""));

async function takeNote(call) {
  const seen = tab.seenOf([call]);
  const form = await tab.askForm($("#note-dialog"), ({ note }) => {
    $("#note-dialog span").textContent = `Note on ${draw.name(call)}`;
    Object.assign(note, { value: tab.mine(call).note }).select();
  });
  if (form) return tab.pane.judge(call, { note: form.note.value.trim().replace(/\s+/g, " ") }, { stays: true, seen });
}

let wasKeyLast = false;
let pointerUp = Promise.resolve(); // Resolves after the click that is under way.
addEventListener("pointerdown", ({ target }) => {
  wasKeyLast = false;
  if (!target.closest("button, .tile")) return;
  const ends = ["pointerup", "pointercancel", "contextmenu"];
  pointerUp = new Promise((resolve) => ends.forEach((end) => addEventListener(end, () => setTimeout(resolve), { once: true })));
});
addEventListener("keydown", (event) => {
  wasKeyLast = true;
  if ($("dialog[open]") || !tab.status) return;
  const key = event.key === " " ? "space" : event.key.toLowerCase();
  const field = event.target.closest(":is(input, select):not(dialog *)");
  if (field && (key === "escape" || (key === "enter" && !field.closest("#moved") && !isMenuOpen(field)))) field.blur();
  if (field || (["space", "enter"].includes(key) && event.target.matches(":is(button, a):not(dialog *)"))) return;
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const action = (event.shiftKey && actions.get(`shift+${key}`)) || actions.get(key);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not judge tiles that nobody has looked at.
  if (!event.repeat || (/^(arrow|page)/.test(key) && document.body.ariaBusy !== "true")) action();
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
  if (!isRepeat) lastClick = { button, scene: tab.sceneNumber() };
  lastClick.at = event.timeStamp;
  return isRepeat && (isOnce || (event.detail > 1 && lastClick.scene !== tab.sceneNumber()));
}

for (const button of document.querySelectorAll("[data-key]")) {
  button.addEventListener("click", (event) => {
    const isGuarded = "once" in button.dataset || "verdict" in button.dataset;
    if (!isGuarded) lastClick = {}; // A click elsewhere ends a double click.
    if (!(isGuarded && isEcho(event, button, "once" in button.dataset))) actions.get(button.dataset.key)();
  });
}
on("#mode-list", "click", inTurn(() => showGrid(false)));
on("#mode-days", "click", inTurn(() => showGrid(true)));
on("#mode-recording", "click", inTurn(showRecording));
on("#mode-audit", "click", inTurn(() => showPane(recording) ?? recording.openAudit()));
on("#audit-kind", "change", inTurn(recording.openAudit));
on("#reviewer", "click", inTurn(tab.askName));
on("#go-on", "click", inTurn(grid.goOn));
on("#arrivals", "click", inTurn(() => draw.drawArrivals(null) ?? grid.goOn()));
on("#class", "change", inTurn(grid.changeClass));
on("#days", "click", ({ target }) => target.closest("button") && tab.act(() => grid.resume(target.closest("button").value)));
// A click is about the tile that was under the pointer, even if the page turns before its turn comes.
on("#grid", "click", (event) => {
  const [tile, button] = [event.target.closest(".tile"), event.target.closest("button")];
  if (!tile || event.detail > 1) return;
  const [call, { verdict, play }] = [grid.calls()[tile.dataset.index], button?.dataset ?? {}];
  const edit = { verdict: verdict === tab.mine(call).verdict ? "unreviewed" : verdict };
  tab.act(() => {
    const [wasSelected, index] = [call === grid.selected(), grid.calls().indexOf(call)];
    if (index >= 0) grid.select(index);
    if (verdict) return grid.judge(call, edit);
    if (index >= 0 && (wasSelected || (play !== undefined && !options.autoplay.checked))) grid.play();
  });
});
on("#examples", "click", ({ target }) => {
  const figure = target.closest("figure");
  if (figure) player.toggle(figure, `example/${figure.dataset.key}.wav`, {}, tab.viewOf(figure.dataset.label));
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
    if (from && type === "pointerup") await recording.release(shares(from, canvas), shares(event, canvas));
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
on("#browse", "change", ({ target }) => tab.act(() => recording.changeSource(target)));

for (const form of ["#filters", "#browse", "#options"]) on(form, "submit", (event) => event.preventDefault());
// The grid follows the filters as they are typed, but never turns in the middle of a click.
let typing = null;
for (const type of ["input", "change"]) {
  on("#filters", type, ({ target }) => {
    const isTyping = type === "input" && target.matches("input") && target.value;
    clearTimeout(typing);
    typing = setTimeout(() => pointerUp.then(() => tab.act(grid.applyFilters, { moves: false })), isTyping ? TYPING_MS : 0);
  });
}
on("#options", "change", ({ target }) => {
  setOption(() => {});
  if (target === options.layout) return tab.act(grid.fitPage);
  if (target !== options.palette && target !== options.contrast) return;
  draw.drawExamples(tab.status);
  grid.redrawPictures();
  if (inGrid()) tab.redraw();
  else recording.redrawPictures();
});
on("#moved", "submit", async (event) => {
  event.preventDefault();
  $("#moved-answer").textContent = "Looking…";
  try {
    const { found } = await send("api/recordings", {}, { folder: event.target.folder.value });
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
addEventListener("beforeunload", (event) => tab.isSaving && event.preventDefault());

for (const [name, value] of Object.entries(JSON.parse(localStorage.options ?? "{}"))) {
  if (name === "autoplay") options.autoplay.checked = true;
  else if (name === "contrast" || [...(options[name] ?? [])].some((option) => option.value === value)) options[name].value = value;
}
tab.show(grid);
await tab.act(async () => {
  await tab.refresh();
  await grid.resume(null);
});
if (tab.status && !tab.reviewer) tab.act(tab.askName);
const refresh = () => tab.refresh().catch(tab.report);
addEventListener("focus", refresh);
for (;;) {
  await pause(away ? REFRESH_MS / 2 : REFRESH_MS);
  if (!document.hidden) await refresh();
}
