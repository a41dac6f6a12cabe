// Playback controls for file sources. They send commands to the server's player and show its state.

import { $, setAttribute, setText, setVisible } from "./dom.js";
import { formatTime } from "./formatting.js";
import { postJson } from "./http.js";
import { reportError } from "./notifications.js";

const SEEK_GRACE_MS = 1000; // after a seek, the slider ignores the server's position for this long
const KEY_SEEK_SECONDS = 5;
const TOGGLE_LABELS = { playing: "Pause", paused: "Play", waiting: "Play", ended: "Replay" };

/** Binds the controls in `element`. Returns the function `(source, title)` that updates them. */
export function bindPlaybackControls(element) {
  const [toggleButton, slider] = [$(".toggle", element), $("input", element)];
  let source, pendingPosition;
  let isSending = false;
  let lastSeekTime = -Infinity;

  const sendCommand = (action, query) => postJson(`sources/${source.id}/${action}`, query).catch(reportError);

  /** Coalesces seeks: while a request is in flight, only the latest `position` is kept. */
  async function seekTo(position, action = "seek") {
    slider.value = position;
    [pendingPosition, lastSeekTime] = [slider.value, performance.now()];
    renderTime();
    if (isSending) return;
    isSending = true;
    while (pendingPosition !== undefined) {
      const query = { position: pendingPosition };
      pendingPosition = undefined;
      await sendCommand(action, query);
    }
    isSending = false;
  }

  function renderTime() {
    const formatPosition = source.kind === "video" ? formatTime : (index) => index + 1;
    const [position, end] = [slider.valueAsNumber, source.end].map(formatPosition);
    setText($(".time", element), `${position} / ${end}`);
    setAttribute(slider, "aria-valuetext", `${position} of ${end}`);
  }

  toggleButton.onclick = () => sendCommand(source.status === "playing" ? "pause" : "play");
  $(".previous", element).onclick = () => seekTo(slider.valueAsNumber - 1, "pause");
  $(".next", element).onclick = () => seekTo(slider.valueAsNumber + 1, "pause");
  slider.oninput = () => seekTo(slider.valueAsNumber);
  slider.onkeydown = (event) => {
    const direction = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
    if (!direction || source.kind !== "video") return;
    event.preventDefault();
    seekTo(slider.valueAsNumber + direction * Math.min(KEY_SEEK_SECONDS, (source.end - source.start) / 10));
  };

  return (newSource, title) => {
    source = newSource;
    const isSlideshow = source.kind === "slideshow";
    setVisible(element, isSlideshow || source.kind === "video");
    if (element.hidden) return;
    setAttribute(toggleButton, "aria-label", `${TOGGLE_LABELS[source.status]} ${title}`);
    setAttribute($("use", toggleButton), "href", `#i-${TOGGLE_LABELS[source.status].toLowerCase()}`);
    for (const button of [$(".previous", element), $(".next", element)]) setVisible(button, isSlideshow);
    setAttribute(slider, "aria-label", `Position in ${title}`);
    Object.assign(slider, { min: source.start, max: source.end, step: isSlideshow ? 1 : "any" });
    if (!slider.matches(":active") && performance.now() - lastSeekTime > SEEK_GRACE_MS) {
      slider.value = source.status === "ended" ? source.end : source.position;
    }
    renderTime();
  };
}
