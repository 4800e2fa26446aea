// Requests, and the queue of verdicts that are not yet saved.

const RETRY_MS = 1000;

// Names this page's folder, so that neither the server nor the cache takes it for another.
export function url(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return `${path}?${new URLSearchParams([...given, ["folder", document.body.dataset.folder]])}`;
}

export async function ask(path, parameters = {}, body = undefined) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let response;
  try {
    response = await fetch(url(path, parameters), options);
  } catch {
    throw new Error("The review has stopped; start it again, and keep this tab open.");
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Sends changes in their order, and keeps trying while the server is away.
export class Outbox {
  changes = [];
  problem = "";
  dropped = 0; // Verdicts on detections that a new scan had removed by the time they arrived.
  #sending = null;

  constructor(onChange) {
    this.onChange = onChange;
  }

  // The promise resolves once all is saved. Each change then has the verdict that it `replaced`.
  send(changes = []) {
    this.changes.push(...changes);
    if (this.changes.length) this.#sending ??= this.#drain();
    return this.#sending ?? Promise.resolve();
  }

  async #drain() {
    while (this.changes.length) {
      const batch = [...this.changes];
      let status;
      try {
        status = await ask("/api/verdicts", {}, { changes: batch });
      } catch (error) {
        this.problem = error.message;
        this.onChange();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
        continue;
      }
      batch.forEach((change, index) => (change.replaced = status.replaced[index]));
      this.dropped += batch.filter(({ id }) => !(id in status.verdicts)).length;
      this.changes.splice(0, batch.length);
      this.problem = "";
      this.onChange(status);
    }
    this.#sending = null;
  }
}
