// One tile per source. Tiles render the server's frames, even on the capturing device,
// so that a frame and its detections are always in sync.

import { $, cloneTemplate, createKeyedList, setAttribute, setText, setVisible } from "./dom.js";
import { enrollSign } from "./enrollment.js";
import { QUALITY_MESSAGES, formatSignLabel, getFileName, getSourceTitle } from "./formatting.js";
import { postJson } from "./http.js";
import { reportError } from "./notifications.js";
import { bindPlaybackControls } from "./playback.js";
import { drawDetections, drawFrame } from "./rendering.js";
import { drawBox, trackDrag } from "./selection.js";

// By status: the badge's text and CSS class, and the placeholder shown while there is no current frame.
const STATUS_STYLES = {
  live: { badge: "Live", badgeClass: "live" },
  playing: { badge: "Playing", badgeClass: "live", placeholder: "Opening…" },
  paused: { badge: "Paused", placeholder: "Press Play to go on." },
  ended: { badge: "Ended", placeholder: "This source has ended." },
  waiting: { badge: "Waiting", placeholder: "It starts when another file has ended." },
  starting: { badge: "Starting", placeholder: "Waiting for the first picture…" },
  stalled: { badge: "No picture", badgeClass: "error", placeholder: "No pictures are arriving." },
  idle: { badge: "" },
  failed: { badge: "Failed", badgeClass: "error" },
  offline: { badge: "Offline", badgeClass: "error", placeholder: "No connection" },
};

function createTileView() {
  const element = cloneTemplate("tile");
  const [frameView, enrollButton] = [$(".frame-view", element), $(".enroll", element)];
  const updatePlayback = bindPlaybackControls($(".playback", element));
  let source, frame, isReadOnly;
  let isFrozen = false; // true during a drag or an enrollment, when new frames are not drawn

  async function startEnrollment(selectedFrame, box) {
    isFrozen = true;
    await enrollSign(source, selectedFrame, $("canvas", frameView), box).catch(reportError);
    isFrozen = false;
  }

  const canEnroll = () => frame && !isFrozen && !isReadOnly;
  enrollButton.onclick = () => {
    if (canEnroll()) startEnrollment(frame);
  };
  $(".close", element).onclick = () => {
    $("#open-image").focus();
    postJson("image/close").catch(reportError);
  };
  frameView.onpointerdown = (event) => {
    if (event.pointerType === "touch" || event.button !== 0 || !canEnroll()) return; // touch scrolls the page
    const draggedFrame = frame; // `frame` is cleared if the source stalls during the drag
    isFrozen = true;
    trackDrag(
      frameView,
      event,
      (box) => drawBox(frameView, box),
      (box) => {
        drawBox(frameView, null);
        isFrozen = false;
        if (!box) return;
        enrollButton.focus({ preventScroll: true }); // the dialog restores the focus to this button
        startEnrollment(draggedFrame, box);
      },
    );
  };

  function update({ state, isOnline, source: newSource }) {
    [source, isReadOnly] = [newSource, state.database.read_only];
    const newFrame = isOnline && state.frames[source.id];
    if (newFrame && !isFrozen) {
      frame = { ...newFrame, serverId: state.server_id };
      drawFrame(frameView, frame.image);
      drawDetections(frameView, frame);
    }
    const isCurrent = isOnline && source.has_current_frame;
    if (!isCurrent) {
      frame = null;
      drawDetections(frameView, null);
    }
    renderStatus(state, isOnline, isCurrent);
  }

  function renderStatus(state, isOnline, isCurrent) {
    const hasFailed = source.status === "ended" && source.error && !isCurrent;
    const status = isOnline ? (hasFailed ? "failed" : source.status) : "offline";
    const { badge, badgeClass = "", placeholder } = STATUS_STYLES[status];
    const title = getSourceTitle(source, state);
    const brands = source.signs.map(formatSignLabel).join(", ") || "no known sign";
    element.classList.toggle("stale", !isCurrent);
    setAttribute(element, "aria-label", title);
    setAttribute(element, "data-source", source.id);
    setAttribute($("h3", element), "title", source.file ?? source.name);
    setText($("h3", element), source.file ? getFileName(source.file) : title);
    setText(
      $(".fps", element),
      isCurrent && source.kind !== "slideshow" && badgeClass ? `${source.fps} fps` : "",
    );
    setText($(".badge", element), badge);
    setVisible($(".badge", element), badge && (source.kind !== "image" || badgeClass === "error"));
    $(".badge", element).className = `badge ${badgeClass}`;
    setAttribute($("canvas", frameView), "aria-label", isCurrent ? `Picture with ${brands}` : "No picture");
    const message = isCurrent ? QUALITY_MESSAGES[source.quality_issue] : placeholder;
    setText($(".status-message", element), (isOnline && source.error) || message || "");
    setAttribute(enrollButton, "aria-label", `Enrol a sign from ${title}`);
    setAttribute(enrollButton, "aria-disabled", !frame);
    setVisible($(".close", element), source.id === state.upload_source_id);
    updatePlayback(source, title);
  }

  /** Returns `source_id:frame_id:pixels` for the displayed frame; null if frozen or off screen. */
  function getFrameRequest() {
    const bounds = element.getBoundingClientRect();
    if (isFrozen || (frame && (bounds.bottom < 0 || bounds.top > innerHeight))) return null;
    const longSide = Math.max(frameView.clientWidth, frameView.clientHeight) * Math.min(devicePixelRatio, 2);
    return `${source.id}:${frame?.frame_id ?? 0}:${Math.round(longSide)}`;
  }

  return { element, update, getFrameRequest };
}

const renderTileList = createKeyedList(
  $("#tiles"),
  ({ state, source }) => `${state.server_id}/${source.id}`,
  createTileView,
);
let tiles = new Map();

/** Returns the `frames` parameter of /api/state: the tiles' frame requests, separated by commas. */
export const getFrameRequests = () =>
  document.hidden ? "" : [...tiles.values()].flatMap((tile) => tile.getFrameRequest() ?? []).join();

/** Renders the sources of `state`, with this device's own source first. */
export function renderTiles(state, isOnline) {
  const isLocal = (source) => source.id === state.device_source_id;
  const sources = [...state.sources].sort((a, b) => isLocal(b) - isLocal(a));
  tiles = renderTileList(sources.map((source) => ({ source, state, isOnline })));
  setVisible($("#no-sources"), !state.sources.length);
  setText(
    $("#no-sources p"),
    state.accepts_browser_camera
      ? "No device is filming. Use this one's camera, or open this page on a phone."
      : "No camera or file is open. Try a picture here, or post one to /api/recognize.",
  );
}

const openImageButton = $("#open-image");

/** Shows that the image `fileName` is being recognized, or that none is if `fileName` is null. */
function setPendingImage(fileName) {
  openImageButton.ariaDisabled = openImageButton.ariaBusy = fileName === null ? null : "true";
  setText($("span", openImageButton), fileName === null ? "Try a picture" : "Recognising…");
  setText($("#image-status"), fileName === null ? "" : `Recognising ${fileName}`);
}

openImageButton.onclick = () => {
  if (!openImageButton.ariaBusy) $("#image-file").click();
};
$("#image-file").onchange = async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  setPendingImage(file.name);
  await postJson("image", { file: file.name }, file).catch(reportError);
  setPendingImage(null);
  target.value = "";
};
