// Entry point. The page long-polls the server for the complete state and renders each response,
// so reloads, additional tabs and server restarts need no special handling.

import { renderBrands } from "./brands.js";
import { getCameraState, updateCamera } from "./camera.js";
import { clearDialogConnectionError } from "./dialog.js";
import { sleep } from "./dom.js";
import { renderGuidance, updateGuidance } from "./guidance_bar.js";
import { ConnectionError, deviceId, getJson } from "./http.js";
import { renderNotifications, setAlert } from "./notifications.js";
import { renderSightings } from "./sightings.js";
import { announcer } from "./speech.js";
import "./tabs.js";
import { getFrameRequests, renderTiles } from "./tiles.js";

const POLL_TIMEOUT_MS = 4000; // the server responds within 1 s even if the state is unchanged
const RETRY_DELAY_MS = 700;

let state;

/** Resolves to the next state, with each frame's JPEG decoded into `frame.image`. */
async function fetchState() {
  const cursor = state && {
    last_server_id: state.server_id,
    last_version: state.version,
    frames: getFrameRequests(),
  };
  const nextState = await getJson("state", { device_id: deviceId, ...cursor }, { timeout: POLL_TIMEOUT_MS });
  for (const frame of Object.values(nextState.frames)) {
    const bytes = Uint8Array.from(atob(frame.jpeg), (character) => character.charCodeAt(0));
    frame.image = await createImageBitmap(new Blob([bytes], { type: "image/jpeg" }));
  }
  return nextState;
}

function renderState(nextState) {
  const hasRestarted = nextState.server_id !== state?.server_id;
  state = nextState;
  setAlert("server", null);
  document.body.classList.toggle("read-only", state.database.read_only);
  clearDialogConnectionError();
  renderNotifications(state, hasRestarted);
  updateCamera(state);
  renderTiles(state, true);
  renderSightings(state, true);
  renderBrands(state);
  updateGuidance(state);
  announcer.announceChanges(state, getCameraState(), performance.now());
  renderGuidance();
  for (const frame of Object.values(state.frames)) frame.image.close();
}

function renderOutage(error) {
  const outageMessage = "Storefront does not answer, so signs are not being watched. Trying again…";
  setAlert("server", error instanceof ConnectionError ? outageMessage : error.message);
  announcer.announceOutage(performance.now());
  renderGuidance();
  if (!state) return;
  renderTiles(state, false);
  renderSightings(state, false);
}

history.replaceState(null, "", location.pathname); // remove the token from the URL; it is now in a cookie
for (;;) {
  const nextState = await fetchState().catch(renderOutage);
  if (nextState) renderState(nextState);
  else await sleep(RETRY_DELAY_MS);
}
