// Requests to the review's server.

// Names this page's folder, so that neither the server nor the cache takes it for another.
export function url(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => String(value ?? "") !== "");
  return `${path}?${new URLSearchParams([...given, ["folder", document.body.dataset.folder]])}`;
}

export async function ask(path, parameters = {}, body = undefined) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let response, answer;
  try {
    response = await fetch(url(path, parameters), options);
    answer = await response.json();
  } catch {
    throw new Error("The review has stopped; start it again, and keep this tab open.");
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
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

// Whether one answer's revision is from before another's.
export const isOlder = ([run, count], than) => run === than?.[0] && count < than[1];
