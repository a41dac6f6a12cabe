// Captures this device's camera and uploads its frames.

import { $, createStorageItem, setText, setVisible, sleep } from "./dom.js";
import { ConnectionError, deviceId, postJson } from "./http.js";
import { setAlert } from "./notifications.js";

const MAX_FRAME_SIDE = 960; // pixels
const FRAME_INTERVAL_MS = 66;
const UPLOAD_TIMEOUT_MS = 4000; // an older frame is too stale to be useful
const RETRY_DELAY_MS = 500;
const MUTE_TIMEOUT_MS = 2000; // a shorter interruption is not reported
const ROLES = { capture: "film", view: "watch" }; // the values in sessionStorage
const CAMERA_ERROR_MESSAGES = {
  NotAllowedError: "The camera is blocked. Allow it in the browser's settings for this page, then try again.",
  NotFoundError: "This device has no camera.",
  NotReadableError: "The camera cannot be started. Close other programs that use it, then try again.",
};

const [button, video] = [$("#camera-toggle"), $("#camera")];
const storedRole = createStorageItem("sessionStorage", "role");
const storedDeviceId = createStorageItem("sessionStorage", "device");
const previousDeviceId = storedDeviceId.get() ?? ""; // this tab's ID before a reload
const storedSourceName = createStorageItem("sessionStorage", "source"); // requested again after a restart
let activeSession = null; // non-null while capturing or waiting for permission
let [isRoleAssigned, wakeLock, problem] = [false, null, null];

/** Shows `message` as the reason why the camera sends no frames, until the user dismisses it. */
function setProblem(message) {
  problem = message;
  setAlert("camera", message, { dismissible: !activeSession, onDismiss: () => setProblem(null) });
}

/** Returns the `problem`, if any, and the `role`: streaming, viewing, or waiting for camera access. */
export function getCameraState() {
  if (activeSession?.isStreaming) return { role: "streaming", problem };
  return { role: activeSession || problem ? "waiting" : "viewing", problem };
}

function renderButton() {
  setText($("span", button), activeSession ? "Stop filming" : "Use this device's camera");
  button.classList.toggle("primary", !activeSession);
}

async function startCapture() {
  const session = (activeSession = {});
  const isActive = () => activeSession === session;
  let [stream, failure] = [null, "The camera has stopped."];
  storedRole.set(ROLES.capture);
  setProblem(null);
  renderButton();
  try {
    const constraints = { video: { facingMode: "environment", width: { ideal: 1280 } } };
    stream = await navigator.mediaDevices.getUserMedia(constraints);
    session.isStreaming = true;
    if (isActive()) await uploadFrames(stream, isActive);
  } catch (error) {
    failure = CAMERA_ERROR_MESSAGES[error.name] ?? `The camera cannot be used: ${error.message}`;
  }
  stream?.getTracks().forEach((track) => track.stop());
  if (isActive()) stopCapture(failure);
  // Errors are ignored: the server also disconnects an idle device after a timeout.
  if (!activeSession) await postJson("disconnect", { device_id: deviceId }).catch(() => {});
}

function stopCapture(failure = null) {
  activeSession = null;
  setProblem(failure);
  wakeLock?.release();
  renderButton();
}

/** Uploads frames of `stream` until its track ends or `isActive()` returns false. */
async function uploadFrames(stream, isActive) {
  const [[track], canvas] = [stream.getVideoTracks(), document.createElement("canvas")];
  video.srcObject = stream;
  await video.play();
  storedDeviceId.set(deviceId);
  requestWakeLock();
  let lastUnmutedTime = performance.now();
  while (isActive() && track.readyState === "live") {
    const frameTimer = sleep(FRAME_INTERVAL_MS);
    // Phones mute the track while the browser is in the background; the video then holds a stale frame.
    if (!track.muted) lastUnmutedTime = performance.now();
    const isMuted = performance.now() - lastUnmutedTime > MUTE_TIMEOUT_MS;
    setProblem(isMuted ? "The camera is muted, so signs are not being watched." : null);
    if (!track.muted && video.videoWidth) {
      const query = {
        device_id: deviceId,
        previous_device_id: previousDeviceId,
        source_name: storedSourceName.get() ?? "",
      };
      await postJson("frame", query, await captureFrame(canvas), { timeout: UPLOAD_TIMEOUT_MS }).catch(
        (error) => {
          if (!(error instanceof ConnectionError)) throw error;
          return sleep(RETRY_DELAY_MS);
        },
      );
    }
    await frameTimer;
  }
}

/** Resolves to the current frame as a JPEG blob. The video size is re-read, as device rotation changes it. */
function captureFrame(canvas) {
  const scale = Math.min(1, MAX_FRAME_SIDE / Math.max(video.videoWidth, video.videoHeight));
  Object.assign(canvas, { width: video.videoWidth * scale, height: video.videoHeight * scale });
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.85));
}

async function requestWakeLock() {
  if (activeSession && !document.hidden) wakeLock = await navigator.wakeLock?.request().catch(() => {});
}

document.addEventListener("visibilitychange", () => {
  requestWakeLock(); // a hidden page loses its wake lock, and iOS also pauses its video
  if (activeSession && !document.hidden) video.play().catch(() => {});
});

button.onclick = () => {
  if (!activeSession) return startCapture();
  storedRole.set(ROLES.view);
  stopCapture();
};

// Start capturing as soon as a denied camera permission is granted.
navigator.permissions?.query({ name: "camera" }).then(
  (permission) => {
    permission.onchange = () => {
      if (permission.state === "granted" && storedRole.get() === ROLES.capture && !activeSession)
        startCapture();
    };
  },
  () => {},
);

/** Updates the camera button and assigns a role. By default only the first connected device captures. */
export function updateCamera(state) {
  setVisible(button, state.accepts_browser_camera, $("#open-image"));
  if (!state.accepts_browser_camera) {
    isRoleAssigned = false;
    return stopCapture();
  }
  const ownSource = state.sources.find((source) => source.id === state.device_source_id);
  if (ownSource && ownSource.name !== storedSourceName.get()) storedSourceName.set(ownSource.name);
  if (isRoleAssigned) return;
  isRoleAssigned = true;
  const defaultRole = state.sources.some((source) => source.kind === "device") ? ROLES.view : ROLES.capture;
  if ((storedRole.get() ?? defaultRole) === ROLES.capture) return startCapture();
  storedRole.set(ROLES.view);
  renderButton();
}
