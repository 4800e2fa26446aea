// Requests to the review's server. They go one at a time, so answers come in the order of events.

const RETRY_MS = 1000;
const PATIENCE_MS = 30_000;

export let away = ""; // Why the server cannot be reached, while it cannot.
export const events = new EventTarget(); // `change` when `away` does.
let line = Promise.resolve();

export class Away extends Error {}
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Names this page's folder, so that neither the server nor the cache takes it for another.
export function url(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => String(value ?? "") !== "");
  return `${path}?${new URLSearchParams([...given, ["folder", document.body.dataset.folder]])}`;
}

// A body with an `id` is sent until it is answered, as the server takes it only once.
export function ask(path, parameters = {}, body = undefined) {
  const answer = line.then(async () => {
    for (;;) {
      try {
        return await send(path, parameters, body, AbortSignal.timeout(PATIENCE_MS));
      } catch (error) {
        if (!(error instanceof Away && body?.id)) throw error;
        await pause(RETRY_MS);
      }
    }
  });
  line = answer.catch(() => {});
  return answer;
}

// Alone, this is for work that takes long and whose answer holds no verdicts.
export async function send(path, parameters, body, signal) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, answer;
  try {
    response = await fetch(url(path, parameters), { ...post, signal });
    answer = await response.json();
  } catch {
    setAway("The review has stopped; start it again, and keep this tab open.");
    throw new Away(away);
  }
  setAway(response.status === 503 ? answer.error : "");
  if (!response.ok) throw new (away ? Away : Error)(answer.error);
  return answer;
}

function setAway(reason) {
  if (reason === away) return;
  away = reason;
  events.dispatchEvent(new Event("change"));
}

// Resolves to nothing once a picture can be seen, or else to the reason why it cannot.
export async function loadPicture(image, address) {
  const isLoaded = new Promise((resolve) => {
    image.addEventListener("load", () => resolve(true), { once: true });
    image.addEventListener("error", () => resolve(false), { once: true });
  });
  image.src = address;
  return (await isLoaded) ? "" : whyNot(address);
}

export async function whyNot(address) {
  const answer = await fetch(address).then((response) => response.json()).catch(() => ({}));
  return answer.error ?? "The review has stopped, so its audio cannot be had.";
}
