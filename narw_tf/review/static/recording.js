// The browser of whole recordings, in which calls are added, and the audit, which deals stretches.

import * as draw from "./draw.js";
import * as player from "./player.js";
import { ask, loadPicture, url } from "./server.js";
import * as tab from "./tab.js";
import { isOpen, ledger, status } from "./tab.js";

const { $ } = draw;
const form = $("#browse");
const LONGEST_CLIPS = 900; // Half an hour for the upcall.
const RATE_PER_HZ = 2.5; // The rate at which the server reads, per hertz that is shown.
const SMALLEST_BOX_PX = 6;

// A window is a `file`, `channel`, `start`, `span`, `low_hz` and `high_hz`. `shown` is the one in
// the picture, with the server's answer about it, and `wanted` may be on its way.
let wanted = null;
let shown = null;
let loading = null;
let selectedId = null;
let audit = null;
let fault = "";

export const selected = () => shown?.items.find((item) => item.id === selectedId);
export const mode = () => (audit ? "audit" : "recording");
export const isBlind = () => false;
export const statusQuery = () => ({ ids: (shown?.items ?? []).slice(0, 200).map((item) => item.id).join() });

const view = () => tab.viewOf(form.label.value.trim());
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const middle = (call) => (call.start + call.end) / 2 + (call.shift ?? 0);
// Nothing is judged until a new window can be seen. Fetching the same one again holds up nothing.
const isMoving = () => ["file", "channel", "start", "span", "low_hz", "high_hz"].some((name) => loading && wanted[name] !== shown?.[name]);
const total = ({ counts }) => Object.values(counts).reduce((sum, count) => sum + count);

export async function takeStatus(_, earlier) {
  const hasChanged = total(status) !== total(earlier) || status.missing.count < earlier.missing.count;
  if (wanted && (hasChanged || (fault && status.revision[0] !== earlier.revision[0]))) await go({});
}

export function redraw() {
  $("#canvas").setAttribute("aria-busy", Boolean(loading));
  Object.assign($("#canvas .fault"), { hidden: !fault, textContent: fault });
  draw.drawAudit(audit);
  if (shown) draw.drawWindow(shown, selectedId, tab.opinions, audit?.next);
}

async function listFiles() {
  const { files } = await ask("/api/files");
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
  if (call) return go({ file: call.filename, channel: call.channel, start: middle(call) - span / 2, span, low_hz, high_hz });
  return go(wanted ?? { file: first, channel: 1, start: 0, span, low_hz, high_hz });
}

export async function openAudit() {
  form.label.value = view().label;
  audit = { label: view().label, calls: 0, stretches: 0, seconds: 0 };
  await listFiles();
  return deal();
}

export async function finishStretch() {
  if (!audit?.next || isMoving() || tab.isRefused(fault, { verdict: "confirmed" })) return;
  await ledger.saved();
  return deal(audit.next).catch((error) => tab.notify(error.message));
}

async function deal(finished) {
  const { label } = audit;
  const answer = await ask("/api/audit", { label }, finished);
  if (audit?.label !== label) return;
  audit = { label, ...answer };
  form.label.value = label;
  if (!audit.next) return tab.redraw();
  const [{ file, channel, start, end }, { low_hz, high_hz, clip_s }] = [audit.next, view()];
  await go({ file, channel, start: start - clip_s, span: end - start + 2 * clip_s, low_hz, high_hz });
  selectedId = shown?.items.find(isOpen)?.id;
  tab.redraw();
}

// While a picture is on its way, only the last of further wishes is fetched.
export function go(change) {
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
  const address = url("/recording.png", { ...window, label: view().label, ...draw.look() });
  const [trouble, answer] = await Promise.all([loadPicture(image, address), ask("/api/stretch", window).catch(() => null)]);
  fault = trouble || (answer ? "" : "The review has stopped.");
  if (fault) return window;
  ledger.learn(answer);
  player.stop();
  $("#canvas img").replaceWith(image);
  shown = { ...window, ...answer };
  Object.assign(form.file, { value: window.file });
  tab.redraw();
  // Once the middle of the window has crossed a join, it goes by the file that it lies in.
  const part = partAt(window.start + window.span / 2);
  if (part && part.file !== window.file && wanted.file === window.file) {
    wanted = { ...wanted, file: part.file, start: wanted.start - part.start };
  }
  return window;
}

const partAt = (timeS) => shown.parts.find(({ start, duration }) => start <= timeS && timeS < start + duration);

function goWithin(start, span = wanted.span) {
  if (shown?.file !== wanted.file) return;
  const [first, last] = [shown.goes_on[0] ? -0.95 * span : 0, shown.duration - (shown.goes_on[1] ? 0.05 : 1) * span];
  return go({ start: clamp(start, first, Math.max(last, first)), span });
}

const longestSpan = (highHz) => Math.min(LONGEST_CLIPS * view().clip_s, view().max_samples / RATE_PER_HZ / highHz);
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
  return go({ low_hz, high_hz: low_hz + height, span, start: wanted.start + (wanted.span - span) / 2 });
}

export const move = (columns, rows) => wanted && (rows ? zoomFrequency(1, 0.5, -rows / 4) : turnPage(columns / 4));
export const redrawPictures = () => wanted && go({});

export function changeSource(field) {
  if (field === form.file) return go({ file: field.value, channel: 1, start: 0 });
  if (field === form.channel) return go({ channel: Number(field.value) });
  const { label, low_hz, high_hz, wide_s } = view();
  if (label !== field.value.trim()) return; // A sound of no class is drawn in the view at hand.
  if (audit) return openAudit();
  return go({ low_hz, high_hz, span: wide_s, start: wanted.start + (wanted.span - wide_s) / 2 });
}

export function select(id) {
  selectedId = id;
  tab.redraw();
}

export function stepCall(step) {
  const items = shown?.items ?? [];
  select(items[clamp(items.indexOf(selected()) + step, 0, items.length - 1)]?.id);
}

export function play(fromShare) {
  if (!shown) return;
  const { file, channel, start, span, low_hz, high_hz } = shown;
  const window = { file, channel, start, span, low_hz, high_hz, label: view().label };
  return player.toggle($("#canvas"), "/recording.wav", window, view(), fromShare);
}

function wayBack(id) {
  const [window, dealt] = [wanted, audit];
  return async () => {
    [selectedId, audit] = [id, dealt];
    await ledger.saved();
    return go(window);
  };
}

export function judge(edit, { moveOn = true } = {}) {
  const call = selected();
  if (!call || isMoving() || tab.isRefused(fault, edit)) return;
  tab.give([call], edit, wayBack(call.id));
  if (moveOn) selectedId = shown.items.find((item) => middle(item) >= middle(call) && isOpen(item))?.id;
  tab.redraw();
}

// A drag from one place in the picture to another adds a call, and a click plays from there.
export async function release(from, to, distancePx) {
  if (!shown || isMoving() || fault) return;
  if (Math.max(...distancePx) < SMALLEST_BOX_PX) return play(from[0]);
  const ordered = (axis) => [from[axis], to[axis]].sort((a, b) => a - b);
  const [start, end] = ordered(0).map((share) => shown.start + share * shown.span);
  const [high_hz, low_hz] = ordered(1).map((share) => shown.high_hz - share * (shown.high_hz - shown.low_hz));
  const label = form.label.value.trim() || view().label;
  const isThere = (call) => call.label === label && Math.abs(middle(call) - middle({ start, end })) <= view().clip_s / 4;
  const known = shown.items.find(isThere);
  if (known) {
    selectedId = known.id;
    return judge({ verdict: "confirmed" }, { moveOn: false });
  }
  const part = partAt(start) ?? partAt(end);
  if (!part) return tab.notify("Nothing was recorded there.");
  const call = { file: part.file, channel: shown.channel, start: Math.max(start - part.start, 0), end: end - part.start };
  const entry = await ledger.add({ ...call, label, low_hz, high_hz }).catch((error) => tab.notify(`The call was not added. ${error.message}`));
  if (!entry) return;
  selectedId = entry.change.id;
  tab.remember([{ ...call, filename: part.file, id: selectedId }], [entry], wayBack(selectedId));
  await go({});
  return tab.refresh();
}
