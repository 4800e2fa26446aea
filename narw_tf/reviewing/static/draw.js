// Putting the state on the page. Names and labels only ever go into textContent and attributes.

import { url } from "./server.js";

export const $ = (selector, parent = document) => parent.querySelector(selector);
export const TILE_S = Number(document.body.dataset.tileSpan);
export const WIDE_S = Number(document.body.dataset.wideSpan);

const RESULTS = {
  DETECTED: "Detected",
  POSSIBLY_DETECTED: "Possibly",
  NOT_DETECTED: "Not detected",
  NOT_AVAILABLE: "No result",
};
const count = (number) => number.toLocaleString("en");
const score = (item) => item.score?.toFixed(3) ?? "–";
const calls = (day) => `${count(day.calls)} ${day.calls === 1 ? "call" : "calls"}`;

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

export function pictureUrl(item, spanS) {
  return url(`/spectrogram/${item.id}.png`, { span: spanS, palette: $("#options").palette.value });
}

function drawPicture(picture, item, spanS) {
  $(".window", picture).style.width = `${(100 * (item.end - item.start)) / spanS}%`;
  $("img", picture).src = pictureUrl(item, spanS);
}

// Resolves, when every picture has come or failed, to whether all have come.
export async function drawTiles(items, [columns, rows]) {
  const tiles = items.map((item, index) => {
    const tile = $("#tile").content.firstElementChild.cloneNode(true);
    Object.assign(tile.dataset, { index, id: item.id });
    $(".score", tile).textContent = score(item);
    const [date, time] = item.time?.split(" ") ?? ["", `${item.start.toFixed(1)} s`];
    $(".date", tile).textContent = date;
    $(".time", tile).textContent = time + (item.channel > 1 ? ` ch ${item.channel}` : "");
    $(".label", tile).textContent = $("#labels").hidden ? "" : item.label;
    $(".when", tile).title = item.filename;
    drawPicture($(".picture", tile), item, TILE_S);
    return tile;
  });
  $("#grid").style.setProperty("--columns", columns);
  $("#grid").style.setProperty("--rows", rows);
  $("#grid").replaceChildren(...tiles);
  return (await Promise.all(tiles.map(loaded))).every(Boolean);
}

async function loaded(tile) {
  const image = $("img", tile);
  const ok = await new Promise((resolve) => {
    image.onload = () => resolve(true);
    image.onerror = () => resolve(false);
  });
  if (!ok) {
    const answer = await fetch(image.src).then((response) => response.json()).catch(() => ({}));
    Object.assign($(".fault", tile), { hidden: false, textContent: answer.error ?? "No picture." });
  }
  return ok;
}

export function drawSelection({ items, selected, offset, total }, unsavedIds) {
  items.forEach((item, index) => {
    const tile = $("#grid").children[index];
    tile.dataset.verdict = item.verdict;
    tile.setAttribute("aria-current", index === selected);
    tile.classList.toggle("unsaved", unsavedIds.has(item.id));
    $(".badge", tile).textContent = item.verdict === "unreviewed" ? "" : item.verdict;
  });
  const item = items[selected];
  $("#position").textContent = item
    ? `${count(offset + 1)}–${count(offset + items.length)} of ${count(total)}`
    : "";
  $("#about-file").textContent = item?.filename ?? "";
  $("#about-rest").textContent = item ? describe(item) : "";
  $("#about").title = $("#about").textContent;
  $("#wide img").hidden = $("#wide .window").hidden = !item;
  if (item && !$("#wide img").src.endsWith(pictureUrl(item, WIDE_S))) {
    drawPicture($("#wide"), item, WIDE_S);
  }
}

function describe(item) {
  const zone = item.zone === "unknown" ? "(zone unknown)" : item.zone;
  const place = `${item.start.toFixed(1)}–${item.end.toFixed(1)} s`;
  const parts = [place, `channel ${item.channel}`, `${item.label} ${score(item)}`];
  return [...parts, ...(item.time ? [`${item.time} ${zone}`] : [])].join(" · ");
}

export function drawStatus(status) {
  for (const [verdict, number] of Object.entries(status.counts)) {
    $(`.bar [data-verdict=${verdict}]`).style.flexGrow = number;
    $(`.counts [data-verdict=${verdict}] b`).textContent = count(number);
  }
  redrawIfChanged($("#warnings"), status.warnings, () =>
    status.warnings.map((text) => element("p", text, { className: "notice" })),
  );
  $("#moved").hidden = !status.missing.count;
  $("#moved-text").textContent =
    `${count(status.missing.count)} recording(s), such as ${status.missing.example}, ` +
    "are no longer where they were scanned.";
  $("#mode-days").disabled = !hasDays(status);
  $("#labels").hidden = status.labels.length < 2;
  drawChoices($("#filters").label, status.labels.map((label) => [label, label]));
  drawChoices($("#filters").day, status.days.map((day) => [`${day.date} ${day.recorder}`, day.id]));
}

function drawChoices(select, choices) {
  const chosen = select.value;
  redrawIfChanged(select, choices, () =>
    [["All", ""], ...choices].map(([text, value]) => new Option(text, value, false, value === chosen)),
  );
}

export const hasDays = (status) => status.has_presence && status.days.length > 0;

// Leaves alone what has not changed, so that an open menu or selected text stays.
function redrawIfChanged(parent, content, children) {
  const key = JSON.stringify(content);
  if (parent.drawnFrom === key) return;
  parent.drawnFrom = key;
  parent.replaceChildren(...children());
}

export function drawDays(status, current) {
  $("#days").hidden = $("#day-title").hidden = !current;
  $("#filters").hidden = Boolean(current);
  $("#mode-days").setAttribute("aria-pressed", Boolean(current));
  $("#mode-list").setAttribute("aria-pressed", !current);
  if (!current) return;
  redrawIfChanged($("#days"), status.days.map((day) => day.id), () =>
    status.days.flatMap((day, index) => [
      ...(day.recorder === status.days[index - 1]?.recorder ? [] : [element("h3", day.recorder)]),
      element("button", "", { value: day.id, tabIndex: -1 }),
    ]),
  );
  $("#days").querySelectorAll("button").forEach((button, index) => {
    const day = status.days[index];
    redrawIfChanged(button, [day, day === current], () => {
      button.dataset.result = day.result;
      button.setAttribute("aria-current", day === current);
      if (day === current) button.scrollIntoView({ block: "nearest" });
      const isOpen = !day.settled && day.result === "NOT_AVAILABLE";
      const left = `${count(day.unreviewed)} of ${count(day.total)} left`;
      return [
        element("span", day.date),
        element("b", isOpen ? "To do" : RESULTS[day.result] + (day.settled ? "" : "…")),
        element("small", `${calls(day)} · ${left} · ${day.hours} h`),
      ];
    });
  });
  const open = status.days.filter((day) => !day.settled).length;
  $("#day-title").textContent =
    `${current.recorder} · ${current.date} (zone ${current.zone}) · ${calls(current)} confirmed, ` +
    `${status.min_calls} needed · ${open ? `${count(open)} day(s) to do` : "every day is settled"}`;
}

export function drawRenewal(dropped) {
  $("#renewed").hidden = false;
  $("#renewed span").textContent =
    "A new scan has replaced the detections." +
    (dropped ? ` ${count(dropped)} verdict(s) on the earlier ones came too late, and were not saved.` : "");
}

export function drawToast(day) {
  $("#toast").hidden = !day;
  if (!day) return;
  $("#toast").dataset.result = day.result;
  $("#toast").textContent = `${day.date} is settled: ${day.result}`;
}
