// The view of whole recordings, in which calls are added, and the audit, which deals stretches.

import * as draw from "./draw.js";
import * as player from "./player.js";
import { ask, loadPicture, send, url } from "./server.js";
import * as tab from "./tab.js";
import { isOpen, status } from "./tab.js";

const { $ } = draw;
const form = $("#browse");
const RATE_PER_HZ = 2.5; // The rate at which the server reads, per hertz that is shown.
const SMALLEST_BOX_PX = 6;

// A window is a `file`, `channel`, `start`, `span`, `low_hz` and `high_hz`. `shown` is the one in
// the picture, with the server's answer about it, and `wanted` may be on its way.
let wanted = null;
let shown = null;
let loading = null;
let selectedId = null;
let drawn = null; // The last box, with the id of its call, which may be a detection.
let audit = null; // Its `label` and `kind`, its `estimate`, and the `next` stretch.
let fault = "";

export const calls = () => shown?.items ?? [];
export const selected = () => calls().find((item) => item.id === selectedId);
export const mode = () => (audit ? "audit" : "recording");
export const isBlind = () => false;
export const statusQuery = () => ({ ids: calls().slice(0, 200).map((item) => item.id).join() });

const view = () => tab.viewOf(typedLabel());
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const middle = (call) => (call.start + call.end) / 2 + (call.shift ?? 0);
const isSame = (a, b) => ["file", "channel", "start", "span", "low_hz", "high_hz"].every((name) => a[name] === b?.[name]);
// Nothing is judged until a new window can be seen. Fetching the same one again holds up nothing.
const isMoving = () => Boolean(loading) && !isSame(wanted, shown);
const total = ({ counts }) => Object.values(counts).reduce((sum, count) => sum + count);

// A class keeps its own spelling. A tablet capitalises what is typed, and "Upcall" would count in no day.
function typedLabel() {
  const [typed, classes] = [form.label.value.trim(), status.views.map(({ label }) => label)];
  return classes.includes(typed) ? typed : (classes.find((label) => label.toLowerCase() === typed.toLowerCase()) ?? typed);
}

export function takeStatus(_, earlier, isBack) {
  const hasChanged = total(status) !== total(earlier) || status.missing.count < earlier.missing.count;
  if (wanted && (hasChanged || (fault && isBack))) go({});
  if (audit && JSON.stringify(status.counts) !== JSON.stringify(earlier.counts)) estimate().catch(tab.report);
}

export function redraw() {
  $("#canvas").ariaBusy = Boolean(loading);
  Object.assign($("#canvas .fault"), { hidden: !fault, textContent: fault });
  draw.drawAudit(audit);
  if (shown) draw.drawWindow(shown, selectedId, tab.opinions, audit?.next);
}

async function listFiles() {
  const { files } = await ask("api/files");
  draw.drawChoices(form.file, files.map((name) => [name, name]));
  return files;
}

// Opens at a call, or else where it was.
export async function open(call) {
  audit = null;
  form.label.value = call?.label ?? (form.label.value || status.views[0].label);
  const [first] = await listFiles();
  const { low_hz, high_hz, wide_s: span } = view();
  selectedId = call?.id;
  if (call) go({ file: call.filename, channel: call.channel, start: middle(call) - span / 2, span, low_hz, high_hz });
  else go(wanted ?? { file: first, channel: 1, start: 0, span, low_hz, high_hz });
}

export async function openAudit() {
  await listFiles();
  return deal({ label: view().label, kind: status.has_presence ? $("#audit-kind").value : "audit" });
}

export async function finishStretch() {
  const edit = { verdict: "confirmed" };
  if (!audit?.next || isMoving() || tab.isRefused(fault, edit)) return;
  const saved = await tab.give([audit.next], edit, wayBack());
  if (saved.length) await deal(audit);
}

async function deal({ label, kind }) {
  audit = { label, kind, ...(await ask("api/audit", { label, kind })) };
  form.label.value = label;
  if (!audit.next) return;
  const [{ filename: file, channel, start, end }, { low_hz, high_hz, clip_s }] = [audit.next, view()];
  await go({ file, channel, start: start - clip_s, span: end - start + 2 * clip_s, low_hz, high_hz });
  selectedId = calls().find(isOpen)?.id;
}

async function estimate() {
  const asked = audit;
  asked.estimate = (await ask("api/audit", { label: asked.label, kind: asked.kind, only_estimate: 1 })).estimate;
  tab.redraw();
}

// While a picture is on its way, only the last of further wishes is fetched.
function go(change) {
  wanted = { ...wanted, ...change };
  loading ??= (async () => {
    for (let fetched = null; fetched !== wanted; ) fetched = await load(wanted);
    loading = null;
    tab.redraw();
  })();
  tab.redraw();
  return loading;
}

async function load(window) {
  const image = Object.assign(new Image(), { alt: "Spectrogram", draggable: false });
  const address = url("recording.png", { ...window, label: view().label, ...draw.look() });
  fault = await loadPicture(image, address);
  const answer = fault ? null : await ask("api/stretch", window).catch((error) => void (fault = error.message));
  if (!answer) return window;
  tab.learn(answer);
  if (!isSame(window, shown)) {
    player.stop();
    tab.changeScene();
  }
  $("#canvas img").replaceWith(image);
  shown = { ...window, ...answer };
  Object.assign(form.file, { value: window.file });
  tab.redraw();
  // Once the middle of the window has crossed a join, it goes by the file that it lies in.
  const part = partAt(window.start + window.span / 2);
  if (part && part.filename !== window.file && wanted.file === window.file) {
    wanted = { ...wanted, file: part.filename, start: wanted.start - part.start };
  }
  return window;
}

const partAt = (timeS) => shown.parts.find(({ start, duration }) => start <= timeS && timeS < start + duration);

function goWithin(start, span = wanted.span) {
  if (shown?.file !== wanted.file) return;
  const [first, last] = [shown.goes_on[0] ? -0.95 * span : 0, shown.duration - (shown.goes_on[1] ? 0.05 : 1) * span];
  go({ start: clamp(start, first, Math.max(last, first)), span });
}

const longestSpan = (highHz) => Math.min(view().max_clips * view().clip_s, view().max_samples / RATE_PER_HZ / highHz);
export const turnPage = (step) => wanted && goWithin(wanted.start + 0.9 * step * wanted.span);
export const seek = (share) => shown && goWithin(share * shown.duration - wanted.span / 2);

export function zoomTime(factor, about = 0.5) {
  if (!shown) return;
  const whole = shown.goes_on.some(Boolean) ? Infinity : shown.duration;
  const span = clamp(wanted.span * factor, view().clip_s / 2, Math.min(longestSpan(wanted.high_hz), whole));
  return goWithin(wanted.start + (wanted.span - span) * about, span);
}

// `shift` is in heights of the picture.
export function zoomFrequency(factor, about = 0.5, shift = 0) {
  if (!shown) return;
  const [top, old] = [shown.rate_hz / 2, wanted.high_hz - wanted.low_hz];
  const height = clamp(old * factor, Math.max((view().high_hz - view().low_hz) / 16, 2), top);
  const low_hz = clamp(wanted.low_hz + (old - height) * about + shift * old, 0, top - height);
  const span = Math.min(wanted.span, longestSpan(low_hz + height));
  go({ low_hz, high_hz: low_hz + height, span, start: wanted.start + (wanted.span - span) / 2 });
}

export const move = (columns, rows) => wanted && (rows ? zoomFrequency(1, 0.5, -rows / 4) : turnPage(columns / 4));
export const redrawPictures = () => void (wanted && go({}));

export function changeSource(field) {
  if (field === form.file) return go({ file: field.value, channel: 1, start: 0 });
  if (field === form.channel) return go({ channel: Number(field.value) });
  const { label, low_hz, high_hz, wide_s } = view();
  if (label !== typedLabel()) return; // A sound of no class is drawn in the view at hand.
  if (audit) return openAudit();
  return go({ low_hz, high_hz, span: wide_s, start: wanted.start + (wanted.span - wide_s) / 2 });
}

export function select(id) {
  selectedId = id;
  tab.redraw();
}

export function stepCall(step) {
  const items = calls();
  select(items[clamp(items.indexOf(selected()) + step, 0, items.length - 1)]?.id);
}

export function play(fromShare) {
  if (!shown) return;
  const { file, channel, start, span, low_hz, high_hz } = shown;
  const window = { file, channel, start, span, low_hz, high_hz, label: view().label };
  player.toggle($("#canvas"), "recording.wav", window, view(), fromShare);
}

function wayBack(id) {
  const [window, dealt] = [wanted, audit];
  return async () => {
    [selectedId, audit] = [id, dealt];
    if (audit) $("#audit-kind").value = audit.kind;
    await Promise.all([go(window), audit && estimate()]);
  };
}

export async function judge(call, edit, { moveOn = false, seen } = {}) {
  if (isMoving() || tab.isRefused(fault, edit)) return;
  const saved = await tab.give([call], edit, wayBack(call.id), seen);
  if (saved.length && moveOn) selectedId = calls().find((item) => middle(item) >= middle(call) && isOpen(item))?.id;
}

// A drag from one place in the picture to another adds a call, and a click plays from there.
export function release(from, to) {
  if (!shown || isMoving() || fault) return;
  const { clientWidth, clientHeight } = $("#canvas");
  const sizesPx = [clientWidth, clientHeight].map((size, axis) => size * Math.abs(from[axis] - to[axis]));
  if (Math.max(...sizesPx) < SMALLEST_BOX_PX) return play(from[0]);
  if (Math.min(...sizesPx) < SMALLEST_BOX_PX) return tab.notify("No call was added. Drag from one corner of it to the other.");
  const ordered = (axis) => [from[axis], to[axis]].sort((a, b) => a - b);
  const [start, end] = ordered(0).map((share) => shown.start + share * shown.span);
  const [high_hz, low_hz] = ordered(1).map((share) => shown.high_hz - share * (shown.high_hz - shown.low_hz));
  const part = partAt(start) ?? partAt(end);
  if (!part) return tab.notify("Nothing was recorded there.");
  const box = {
    ...{ kind: "box", filename: part.filename, sound: part.sound, channel: shown.channel, low_hz, high_hz },
    ...{ start: Math.max(start - part.start, 0), end: end - part.start, label: typedLabel() || view().label },
  };
  // The server decides whether this is a new call, or one that is there already.
  return tab.act(async () => {
    const [id] = await tab.give([box], { verdict: "confirmed" }, wayBack());
    [selectedId, drawn] = [id, { ...box, id }];
    if (!selected()) await go({});
  });
}

export async function findMore(call) {
  const button = $("#find-more");
  if (button.disabled) return;
  [button.disabled, button.firstChild.textContent] = [true, "Searching… "];
  try {
    const { address, folder } = await send("api/search", {}, drawn?.id === call.id ? drawn : call);
    tab.notify(`The sounds like this ${call.label} are in ${folder}.`, address);
  } finally {
    [button.disabled, button.firstChild.textContent] = [false, "Find more like this "];
  }
}
