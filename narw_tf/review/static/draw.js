// Putting the state on the page. Names and labels only ever go into textContent and attributes.

import { loadPicture, url } from "./server.js";

export const $ = (selector, parent = document) => parent.querySelector(selector);

const RESULTS = {
  DETECTED: "Detected",
  POSSIBLY_DETECTED: "Possibly",
  NOT_DETECTED: "Not detected",
  NOT_AVAILABLE: "No result",
};
const count = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const score = (item) => (item.kind === "box" ? "added" : (item.score?.toFixed(3) ?? "–"));
const calls = (number) => `${count(number)} ${number === 1 ? "call" : "calls"}`;
const rounded = (number) => Number(number.toPrecision(6));
const hertz = (hz) => (hz >= 2000 ? `${rounded(hz / 1000)} kHz` : `${rounded(hz)} Hz`);
const reviewer = (other) => other.name || "unnamed";
const outcome = (day) => (day.result === "NOT_AVAILABLE" && day.could_not_hear ? "Could not hear" : RESULTS[day.result]);
export const words = ({ verdict, other_label }) => (other_label ? `${verdict}: ${other_label}` : verdict);
export const fullWords = (said) => words(said) + (said.note ? ` with the note “${said.note}”` : "");
export const name = (item) => item.time ?? `${item.filename} at ${item.start.toFixed(1)} s`;
export const hasDays = (status) => status.has_presence && status.days.length > 0;

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// Leaves alone what has not changed, so that an open menu or selected text stays.
function redrawIfChanged(parent, content, children) {
  const key = JSON.stringify(content);
  if (parent.drawnFrom === key) return;
  parent.drawnFrom = key;
  parent.replaceChildren(...children());
}

export function drawChoices(select, choices) {
  const chosen = select.value;
  redrawIfChanged(select, choices, () => choices.map(([text, value]) => new Option(text, value, false, value === chosen)));
}

// Marks round values, as many as the axis has room for.
function drawAxis(axis, low, high, text) {
  const isUpright = axis.classList.contains("hertz");
  const marks = Math.max(2, isUpright ? axis.clientHeight / 36 : axis.clientWidth / 100);
  const decade = 10 ** Math.floor(Math.log10((high - low) / marks));
  const step = [1, 2, 5, 10].map((digit) => digit * decade).find((size) => (high - low) / size <= marks + 0.5);
  const first = Math.ceil(low / step - 1e-9);
  const values = Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, n) => (first + n) * step);
  redrawIfChanged(axis, [low, high, step], () =>
    values.map((value) => {
      const mark = element("span", text(value));
      const place = `${(100 * (value - low)) / (high - low)}%`;
      Object.assign(mark.style, isUpright ? { bottom: `max(${place}, 0.5em)` } : { left: place });
      return mark;
    }),
  );
}

// Columns and rows. A screen that is held upright has more rows than columns.
export function layout() {
  const sizes = $("#options").layout.value.split("x").map(Number);
  return innerHeight > innerWidth ? sizes.reverse() : sizes;
}

export function drawLayout() {
  $("#grid").style.setProperty("--columns", layout()[0]);
  $("#grid").style.setProperty("--rows", layout()[1]);
}

export const look = () => ({ palette: $("#options").palette.value, contrast: 2 ** $("#options").contrast.value });
export const pictureUrl = (item, span) => url(`spectrogram/${item.id}.png`, { sound: item.sound, span, ...look() });

function drawPicture(picture, item, spanS) {
  $(".window", picture).style.width = `${(100 * (item.end - item.start)) / spanS}%`;
  return loadPicture($("img", picture), pictureUrl(item, spanS));
}

export function makeTiles(items, viewOf) {
  return items.map((item, index) => {
    const tile = document.importNode($("#tile").content.firstElementChild, true);
    const { low_hz, high_hz, tile_s } = viewOf(item.label);
    Object.assign(tile.dataset, { index, id: item.id });
    $(".score", tile).textContent = score(item);
    const [date, time] = item.time?.split(" ") ?? ["", `${item.start.toFixed(1)} s`];
    $(".date", tile).textContent = date;
    $(".time", tile).textContent = time + (item.channel > 1 ? ` ch ${item.channel}` : "");
    $(".label", tile).textContent = $("#labels").hidden ? "" : item.label;
    $(".when", tile).title = item.filename;
    $(".picture", tile).title = `${rounded(tile_s)} s, ${hertz(low_hz)} to ${hertz(high_hz)}`;
    return tile;
  });
}

export function drawTiles(tiles) {
  drawLayout();
  $("#grid").replaceChildren(...tiles);
}

// An item has a `fault` until its picture has come. Resolves when each has, or cannot.
export function drawPictures(tiles, items, viewOf) {
  const drawOne = async (item, index) => {
    item.fault ??= "Its picture is still on the way.";
    item.fault = await drawPicture($(".picture", tiles[index]), item, viewOf(item.label).tile_s);
  };
  return Promise.all(items.map(drawOne));
}

// A tile's colour and badge are what the tables have: the result of all reviewers' verdicts.
export function drawSelection({ items, selected, place }, opinions) {
  items.forEach((item, index) => {
    const tile = $("#grid").children[index];
    const { shown, mine, others } = opinions(item);
    const votes = [{ ...mine, name: "you" }, ...others].filter(({ verdict }) => verdict !== "unreviewed");
    const remarks = others.some((other) => votes.includes(other)) ? votes.map((vote) => `${reviewer(vote)}: ${words(vote)}`) : [];
    tile.dataset.verdict = shown.verdict;
    tile.setAttribute("aria-current", index === selected);
    $(".badge", tile).textContent = shown.verdict === "unreviewed" ? "" : words(shown);
    $(".remarks", tile).textContent = [...remarks, mine.note].filter(Boolean).join(" · ");
    Object.assign($(".fault", tile), { hidden: !item.fault, textContent: item.fault });
  });
  const { offset, shown, total } = place;
  const range = shown ? `${count(offset + 1)}–${count(offset + shown)}` : "0";
  $("#position").textContent = items.length ? `${range} of ${count(total)}` : "";
}

export function drawDetail(item, view, opinions) {
  $("#about-file").textContent = item?.filename ?? "";
  $("#about-rest").textContent = item ? describe(item, opinions) : "";
  $("#about").title = $("#about").textContent;
  $("#wide-frame").style.visibility = item ? "" : "hidden";
  if (!item) return;
  drawAxis($("#wide-frame .hertz"), view.low_hz, view.high_hz, hertz);
  drawAxis($("#wide-frame .seconds"), -view.wide_s / 2, view.wide_s / 2, (s) => (s ? `${s > 0 ? "+" : ""}${rounded(s)} s` : "0"));
  $("#options").speed.options[0].text = `Auto (${view.speed < 1 ? `1/${1 / view.speed}` : view.speed}×)`;
  if (!$("#wide img").src.endsWith(pictureUrl(item, view.wide_s))) drawPicture($("#wide"), item, view.wide_s);
}

function describe(item, { mine, others }) {
  const zone = item.zone === "unknown" ? "(zone unknown)" : item.zone;
  const place = `${item.start.toFixed(1)}–${item.end.toFixed(1)} s`;
  const notes = [mine.note && `“${mine.note}”`, ...others.map((other) => other.note && `${reviewer(other)}: “${other.note}”`)];
  const parts = [`${item.label} ${score(item)}`, item.time && `${item.time} ${zone}`, place, `channel ${item.channel}`];
  return [...notes, ...parts].filter(Boolean).join(" · ");
}

export function drawMode(mode) {
  document.body.dataset.mode = mode;
  for (const button of $("#modes").children) button.setAttribute("aria-pressed", button.id === `mode-${mode}`);
}

export function drawStatus(status, ownName) {
  for (const [verdict, number] of Object.entries(status.counts)) {
    $(`.bar [data-verdict=${verdict}]`).style.flexGrow = number;
    $(`.counts [data-verdict=${verdict}] b`).textContent = count(number);
  }
  redrawIfChanged($("#warnings"), status.warnings, () => status.warnings.map((text) => element("p", text, { className: "notice" })));
  $("#moved").hidden = !status.missing.count;
  $("#moved-text").textContent =
    `${count(status.missing.count)} recording(s), such as ${status.missing.example}, ` + "are no longer where they were scanned.";
  $("#mode-days").disabled = !hasDays(status);
  $("#labels").hidden = status.labels.length < 2;
  const pairs = (labels) => labels.map((label) => [label, label]);
  const classes = status.views.map((view) => view.label);
  drawChoices($("#filters").label, [["All", ""], ...pairs(status.labels)]);
  drawChoices($("#filters").day, [["All", ""], ...status.days.map((day) => [`${day.date} ${day.recorder}`, day.id])]);
  drawChoices($("#class"), pairs(classes));
  const typed = [...new Set([...status.other_labels, ...status.labels])].filter((label) => !classes.includes(label));
  drawChoices($("#other-labels"), pairs(typed));
  drawChoices($("#known-labels"), pairs([...classes, ...typed]));
  $("#audit-kind").parentElement.hidden = !status.has_presence;
  $("#class").hidden = classes.length < 2;
  const { compared, agreed } = status.agreement;
  const agreement = compared && `${percent(agreed / compared)} agreement (${count(agreed)} of ${count(compared)})`;
  $("#reviewer").textContent = [ownName || "Give your name", agreement].filter(Boolean).join(" · ");
  $("[value=not_mine]").hidden = Object.keys(status.reviewers).every((name) => name === ownName);
  $("[value=disputed]").hidden = $("[value=not_mine]").hidden && !status.disputed;
  drawLearning(status.learning);
  drawExamples(status);
}

function drawLearning({ waiting, problem }) {
  const state = problem ?? (waiting ? `Until ${count(waiting)} more detection(s) are read, they keep the order of their score.` : "");
  $("#learning").textContent = $("#filters").sort.value === "likeliest" ? state : "";
}

// What a search looked for, with a box around the sound itself.
export function drawExamples({ examples, views }) {
  $("#examples").hidden = !examples.length;
  redrawIfChanged($("#examples div"), [examples, views, look()], () =>
    examples.map((example) => {
      const figure = document.importNode($("#example").content.firstElementChild, true);
      const view = views.find(({ label }) => label === example.label) ?? views[0];
      const x = (timeS) => (100 * timeS) / example.span;
      const y = (hz) => 100 * Math.max(0, Math.min((hz - view.low_hz) / (view.high_hz - view.low_hz), 1));
      Object.assign(figure.dataset, { key: example.key, label: example.label, verdict: example.is_counter_example ? "rejected" : "confirmed" });
      Object.assign($(".outline", figure).style, {
        ...{ left: `${x(example.start_s)}%`, width: `${x(example.end_s - example.start_s)}%` },
        ...{ bottom: `${y(example.low_hz)}%`, height: `${y(example.high_hz) - y(example.low_hz)}%` },
      });
      $("figcaption", figure).textContent = `${example.is_counter_example ? "Not " : ""}${example.label}: ${example.caption}`;
      loadPicture($("img", figure), url(`example/${example.key}.png`, look())).then((fault) =>
        Object.assign($(".fault", figure), { hidden: !fault, textContent: fault }),
      );
      return figure;
    }),
  );
}

export function drawDays(status, current) {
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
      button.title = day.reason ?? "";
      button.setAttribute("aria-current", day === current);
      if (day === current) button.scrollIntoView({ block: "nearest", inline: "nearest" });
      const isOpen = !day.settled && day.result === "NOT_AVAILABLE" && !day.could_not_hear;
      const left = `${count(day.unreviewed)} of ${count(day.total)} left`;
      return [
        element("span", day.date),
        element("b", isOpen ? "To do" : outcome(day) + (day.settled ? "" : "…")),
        element("small", `${calls(day.calls)} · ${left} · ${day.hours} h`),
      ];
    });
  });
  const open = status.days.filter((day) => !day.settled).length;
  const reason = current.settled && current.reason ? ` · ${current.reason}` : "";
  $("#day-title").textContent =
    `${current.recorder} · ${current.date} (zone ${current.zone}) · ${calls(current.calls)} confirmed, ` +
    `${status.min_calls} needed${reason} · ${open ? `${count(open)} day(s) to do` : "every day is settled"}`;
}

// What is left, or what comes next, once there is no further tile.
export function drawEnd(isShown, status, byDay) {
  const left = byDay ? status.days.filter((day) => !day.settled).length : status.counts.unreviewed;
  const outcomes = status.has_presence ? status.days.map(outcome) : [];
  const results = [...new Set(outcomes)].map((text) => [outcomes.filter((other) => other === text).length, text.toLowerCase()]);
  $("#end").hidden = !isShown;
  $("#end").classList.toggle("done", !left);
  $("#end h2").textContent = left
    ? `${count(left)} ${byDay ? "day(s) are still to do" : "detection(s) are still unreviewed"}`
    : `All done: every ${byDay ? "day is settled" : "detection is judged"}`;
  $("#end-days").textContent = results.length ? `Days: ${results.map(([days, text]) => `${count(days)} ${text}`).join(", ")}.` : "";
  for (const step of $("#end").querySelectorAll(".of-a-scan")) step.hidden = !status.has_presence;
}

export function drawWindow(shown, selectedId, opinions, stretch) {
  const x = (timeS) => (100 * (timeS - shown.start)) / shown.span;
  const y = (hz) => (100 * (hz - shown.low_hz)) / (shown.high_hz - shown.low_hz);
  const band = (className, start, end, text = "") => {
    const made = element("div", "", { className });
    Object.assign(made.style, { left: `${x(start)}%`, width: `${x(end) - x(start)}%` });
    if (text) made.append(element(className === "mark" ? "button" : "span", text));
    return made;
  };
  const marks = shown.items.map((item) => [item, opinions(item)]);
  const dealt = stretch?.channel === shown.channel && shown.parts.find(({ filename }) => filename === stretch.filename);
  const [first, last] = dealt ? [dealt.start + stretch.start, dealt.start + stretch.end] : [shown.start, shown.start];
  const outside = stretch ? [[shown.start, first], [last, shown.start + shown.span]].filter(([a, b]) => a < b) : [];
  redrawIfChanged($("#marks"), [shown, marks, selectedId, outside], () => [
    ...outside.map(([start, end]) => band("outside", start, end)),
    ...shown.parts.filter(({ start }) => start > shown.start).map(({ start, filename }) => band("join", start, start, filename)),
    ...marks.map(([item, { shown: verdict }]) => {
      const mark = band("mark", item.start + item.shift, item.end + item.shift, verdict.other_label || item.label);
      Object.assign(mark.dataset, { id: item.id, verdict: verdict.verdict });
      mark.setAttribute("aria-current", item.id === selectedId);
      mark.classList.toggle("box", item.high_hz !== null);
      if (item.high_hz !== null) Object.assign(mark.style, { bottom: `${y(item.low_hz)}%`, height: `${y(item.high_hz) - y(item.low_hz)}%` });
      return mark;
    }),
  ]);
  drawAxis($("#recording .hertz"), shown.low_hz, shown.high_hz, hertz);
  drawAxis($("#recording .seconds"), shown.start, shown.start + shown.span, (s) => `${rounded(s)} s`);
  drawChoices($("#browse").channel, Array.from({ length: shown.channels }, (_, n) => [`${n + 1}`, `${n + 1}`]));
  $("#browse").channel.value = shown.channel;
  $("#channels").hidden = shown.channels < 2;
  $("#clock").textContent = shown.time.replace("T", " ").replace(/\.\d+/, " ");
  if (!$("#scrub").matches(":active")) $("#scrub").value = (shown.start + shown.span / 2) / shown.duration;
}

export function drawAudit(audit) {
  if (!audit) return;
  $("#recall").textContent = audit.estimate;
  const task = "Judge each detection in the bright part, and drag a box around every call that was missed.";
  const end = `No stretch ${audit.kind === "audit" ? "" : "of a NOT_DETECTED day "}is left to audit.`;
  $("#audit-task").textContent = audit.problem ?? (audit.next ? task : end);
  $("#audit-done").disabled = !audit.next;
}

// Notices lie over the page, so that no tile moves when one appears.
export function drawNotice(text, address) {
  const list = $("#notice div");
  const notice = element("p", text);
  if (address) notice.append(" ", element("a", "Open them", { href: address, target: "_blank" }));
  list.replaceChildren(...[...list.children].filter((earlier) => earlier.textContent !== notice.textContent), notice);
  $("#notice").hidden = false;
  notice.scrollIntoView({ block: "nearest" });
}

export function clearNotices() {
  $("#notice div").replaceChildren();
  $("#notice").hidden = true;
}

// Counts the detections that have come since the button was last pressed; null starts anew.
export function drawArrivals(more) {
  const button = $("#arrivals");
  button.value = more === null ? 0 : Number(button.value) + more;
  Object.assign(button, { hidden: more === null, textContent: `Show ${count(Number(button.value))} new` });
}

export function drawToast(day) {
  $("#toast").hidden = !day;
  if (!day) return;
  $("#toast").dataset.result = day.result;
  $("#toast").textContent = `${day.date} is settled: ${day.result}`;
}
