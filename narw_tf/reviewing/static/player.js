// Playback, with a line that moves over the picture.

import { url } from "./server.js";

const audio = document.createElement("audio");
document.body.append(audio);
let playhead = null;

export function stop() {
  audio.pause();
  if (playhead) playhead.hidden = true;
  playhead = null;
}

// Plays a detection, or stops if this picture is playing. Rejects if the sound cannot be had.
export async function toggle(picture, id, spanS, speed) {
  const line = picture.querySelector(".playhead");
  const wasPlaying = line === playhead;
  stop();
  if (wasPlaying) return;
  playhead = line;
  audio.src = url(`/audio/${id}.wav`, { span: spanS, speed });
  try {
    await audio.play();
  } catch (error) {
    if (error.name === "AbortError") return; // Another sound has taken its place.
    stop();
    if (error.name === "NotAllowedError") return; // Browsers want a key or a click first.
    throw error;
  }
  const move = () => {
    if (line !== playhead) return;
    if (audio.ended) return stop();
    line.hidden = false;
    line.style.left = `${(100 * audio.currentTime * speed) / spanS}%`;
    requestAnimationFrame(move);
  };
  move();
}
