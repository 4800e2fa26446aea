// Keys, clicks and forms.

import { $ } from "./draw.js";
import * as review from "./review.js";
import { ask } from "./server.js";

const REFRESH_MS = 3000;
const options = $("#options");

const move = (step) => review.select(review.view.selected + step);
const withdraw = () => review.judge("unreviewed", { moveOn: false });
const KEYS = {
  "c 1": () => review.judge("confirmed"),
  "x 2": () => review.judge("rejected"),
  "u 3": () => review.judge("unsure"),
  "delete backspace 0": withdraw,
  "shift+x": review.rejectRest,
  z: review.undo,
  arrowleft: () => move(-1),
  arrowright: () => move(1),
  arrowup: () => move(-review.view.layout[0]),
  arrowdown: () => move(review.view.layout[0]),
  "n pagedown": () => review.turnPage(1),
  "b pageup": () => review.turnPage(-1),
  space: () => review.play(),
  w: () => review.play(true),
  s: () => setOption(() => (options.speed.selectedIndex = (options.speed.selectedIndex + 1) % options.speed.length)),
  a: () => setOption(() => (options.autoplay.checked = !options.autoplay.checked)),
  d: () => review.setMode(!review.view.day),
  ",": () => review.stepDay(-1),
  ".": () => review.stepDay(1),
  "?": () => $("#help").showModal(),
};
const actions = new Map(
  Object.entries(KEYS).flatMap(([keys, action]) => keys.split(" ").map((key) => [key, action])),
);
const BUTTONS = {
  confirm: "c", reject: "x", unsure: "u", undo: "z", "reject-rest": "shift+x", play: "space",
  wide: "w", next: "n", previous: "b", "help-button": "?",
};

const run = async (action) => {
  try {
    await action();
  } catch (error) {
    review.report(error);
  }
};

function setOption(change) {
  change();
  localStorage.options = JSON.stringify(Object.fromEntries(new FormData(options)));
}

addEventListener("keydown", (event) => {
  const key = event.key === " " ? "space" : event.key.toLowerCase();
  const isTyping = event.target.matches("input, select");
  if (key === "escape" && isTyping) event.target.blur();
  if (isTyping || $("#help").open || (key === "space" && event.target.matches("button"))) return;
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const action = (event.shiftKey && actions.get(`shift+${key}`)) || actions.get(key);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not judge tiles that nobody has looked at.
  if (!event.repeat || /^(arrow|page)/.test(key)) run(action);
});

for (const [id, key] of Object.entries(BUTTONS)) $(`#${id}`).onclick = () => run(actions.get(key));
$("#mode-list").onclick = () => run(() => review.setMode(false));
$("#mode-days").onclick = () => run(() => review.setMode(true));
$("#renewed button").onclick = () => {
  review.outbox.dropped = 0;
  $("#renewed").hidden = true;
};
$("#days").onclick = ({ target }) => {
  const button = target.closest("button");
  if (button) run(() => review.resume(button.value));
};
$("#grid").onclick = ({ target }) => {
  const tile = target.closest(".tile");
  if (!tile) return;
  const index = Number(tile.dataset.index);
  const wasSelected = index === review.view.selected;
  const { verdict, play } = target.closest("button")?.dataset ?? {};
  review.select(index);
  if (verdict === tile.dataset.verdict) run(withdraw);
  else if (verdict) run(() => review.judge(verdict, { moveOn: false }));
  else if (wasSelected || (play !== undefined && !options.autoplay.checked)) review.play();
};
// After a click or a choice, keys should reach the tiles again.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
addEventListener("change", ({ target }) => target.matches("select, [type=checkbox]") && target.blur());

$("#filters").onchange = () => run(review.showFirstPage);
$("#filters").onkeydown = (event) => event.key === "Enter" && event.target.blur();
$("#filters").onsubmit = (event) => event.preventDefault();
options.onchange = ({ target }) => {
  setOption(() => {});
  if (target === options.layout || target === options.palette) run(review.reload);
};
$("#moved").onsubmit = async (event) => {
  event.preventDefault();
  $("#moved-answer").textContent = "Looking…";
  try {
    const { found } = await ask("/api/recordings", {}, { folder: event.target.folder.value });
    $("#moved-answer").textContent = `${found} found there.`;
    document.activeElement.blur();
    await review.refresh();
    await review.reload();
  } catch (error) {
    $("#moved-answer").textContent = error.message;
  }
};
$("#wide img").onload = $("#wide img").onerror = ({ target, type }) => {
  target.style.visibility = type === "load" ? "" : "hidden";
};
addEventListener("beforeunload", (event) => review.outbox.changes.length && event.preventDefault());

for (const [name, value] of Object.entries(JSON.parse(localStorage.options ?? "{}"))) {
  if (name === "autoplay") options.autoplay.checked = true;
  else if ([...(options[name] ?? [])].some((option) => option.value === value)) options[name].value = value;
}
await run(async () => {
  await review.refresh();
  await review.resume(null);
});
const refresh = () => document.hidden || run(review.refresh);
setInterval(refresh, REFRESH_MS);
addEventListener("focus", refresh);
