// Playback, with a line that moves over the picture.

import { drawNotice } from "./draw.js";
import { url, whyNot } from "./server.js";

const audio = document.createElement("audio");
document.body.append(audio);
let playhead = null;

export function stop() {
  audio.pause();
  if (playhead) playhead.hidden = true;
  playhead = null;
}

// Plays what a picture shows, or stops if it is playing. With `fromShare`, it goes to that place.
export async function toggle(picture, path, parameters, view, fromShare = undefined) {
  const line = picture.querySelector(".playhead");
  const wasPlaying = line === playhead;
  stop();
  if (wasPlaying && fromShare === undefined) return;
  playhead = line;
  const speed = Number(document.querySelector("#options").speed.value) || view.speed;
  const address = url(path, { ...parameters, speed });
  if (audio.getAttribute("src") !== address || audio.error) audio.src = address;
  audio.currentTime = fromShare ? (fromShare * parameters.span) / speed : 0;
  try {
    await audio.play();
  } catch (error) {
    if (error.name === "AbortError") return; // Another sound has taken its place.
    stop();
    if (error.name === "NotAllowedError") return; // Browsers want a key or a click first.
    return drawNotice(`The sound cannot be played. ${await whyNot(address)}`);
  }
  const move = () => {
    if (line !== playhead) return;
    if (audio.ended) return stop();
    line.hidden = false;
    line.style.left = `${(100 * audio.currentTime) / audio.duration}%`;
    requestAnimationFrame(move);
  };
  move();
}
