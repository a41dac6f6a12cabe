// Derives announcements from the difference between consecutive states.
// Failures are announced too, so that no announcement always means that no known sign has appeared.

import { QUALITY_MESSAGES, getShortName } from "./formatting.js";

const REPEAT_INTERVAL_MS = 30_000; // between announcements of a persistent failure

export class Announcer {
  /** A `Guidance`, which replaces the announcements of signs; or null. */
  guidance = null;
  #output;
  #serverId;
  #sources = []; // those that were announced in the previous state
  #signKeys = new Set();
  #failures = new Map(); // by key: the `text` and the `time` of its last announcement

  /** `output` has `announceMessage(phrases, { key, urgent })` and `announceSigns(newSigns, currentSigns)`. */
  constructor(output) {
    this.#output = output;
  }

  /** Makes the next call announce every current sign and failure. */
  reset() {
    this.#sources = [];
    this.#signKeys.clear();
    this.#failures.clear();
    this.guidance?.reset();
  }

  announceOutage(time) {
    if (!this.#failures.has("outage")) this.reset();
    this.#reportFailure("outage", ["Storefront does not answer. Signs are not being watched."], time, true);
  }

  /** Announces the changes in `state` at `time` (ms). `camera` is the result of `getCameraState`. */
  announceChanges(state, camera, time) {
    const hasReconnected = this.#failures.has("outage");
    if (hasReconnected || state.server_id !== this.#serverId) this.reset();
    this.#serverId = state.server_id;
    if (hasReconnected) this.#output.announceMessage(["Storefront is back."], { urgent: true });
    const sources = selectSources(state, camera);
    this.#announceCamera(state, camera, time);
    this.#announceSources(sources, state, camera, time);
    const signs = listSigns(sources, state, camera);
    this.#announceSigns(signs, time);
    if (
      hasReconnected &&
      !this.guidance &&
      !signs.length &&
      sources.some((source) => source.has_current_frame)
    ) {
      this.#output.announceMessage(["No known sign in view."]);
    }
  }

  #announceSigns(signs, time) {
    const currentSigns = this.guidance ? [] : signs;
    const newSigns = currentSigns.filter((sign) => !this.#signKeys.has(sign.key));
    this.#signKeys = new Set(currentSigns.map((sign) => sign.key));
    this.#output.announceSigns(newSigns, currentSigns);
    const phrases = this.guidance?.update(signs, time);
    if (phrases) this.#output.announceMessage(phrases, { key: "guidance" });
  }

  /** Announces a failure of this device's camera until its frames arrive again or the user gives up. */
  #announceCamera(state, camera, time) {
    const status = state.sources.find((source) => source.id === state.device_source_id)?.status;
    if (camera.role === "viewing") this.#failures.delete("camera");
    else if (camera.problem) this.#reportFailure("camera", [camera.problem], time);
    else if (status === "stalled") this.#reportFailure("camera", ["The camera gives no picture."], time);
    else if (status === "live") this.#reportRecovery("camera", ["The camera is back."]);
  }

  #announceSources(sources, state, camera, time) {
    for (const source of sources) {
      const name = getShortName(source, state);
      if (source.id !== state.device_source_id) {
        if (source.status === "stalled") this.#reportFailure(source.id, [name, "gives no picture."], time);
        if (source.status === "live") this.#reportRecovery(source.id, [name, "is back."]);
      }
      const previousStatus = this.#sources.find(({ id }) => id === source.id)?.status ?? "ended";
      if (previousStatus !== "ended" && source.status === "ended" && source.kind !== "image") {
        this.#output.announceMessage([name, "has ended."]);
      }
    }
    const liveSources = sources.filter((source) => source.status === "live");
    const issues = liveSources.map((source) => source.quality_issue);
    if (issues.includes("dark")) this.#reportFailure("dark", [QUALITY_MESSAGES.dark], time);
    else if (liveSources.length) this.#reportRecovery("dark", ["The picture is bright enough again."]);
    // Blur varies with each step of a pedestrian, so its end is not announced.
    if (issues.includes("blurred")) this.#reportFailure("blurred", [QUALITY_MESSAGES.blurred], time);
    for (const { id, name, kind } of camera.role === "viewing" ? this.#sources : []) {
      if (kind === "device" && !state.sources.some((source) => source.id === id)) {
        this.#reportFailure(id, [name, "has stopped filming."], time);
      }
    }
    this.#sources = sources;
  }

  /** Announces `phrases` if they are new for `key`, or were last announced REPEAT_INTERVAL_MS ago. */
  #reportFailure(key, phrases, time, urgent = false) {
    const [previous, text] = [this.#failures.get(key), phrases.join()];
    if (previous?.text === text && time - previous.time < REPEAT_INTERVAL_MS) return;
    this.#failures.set(key, { text, time });
    this.#output.announceMessage(phrases, { key, urgent });
  }

  #reportRecovery(key, phrases) {
    if (this.#failures.delete(key)) this.#output.announceMessage(phrases, { key });
  }
}

/**
 * Returns the sources to announce. A device that films, or tries to, never announces another device's signs,
 * even while the server has no source for it: the user would take them for their own.
 */
function selectSources(state, { role }) {
  if (role === "viewing") return state.sources;
  return state.sources.filter((source) =>
    role === "streaming" ? source.id === state.device_source_id : source.kind !== "device",
  );
}

/** Returns the tracked signs of `sources`, each with a unique `key`, and a `sourceName` if it is ambiguous. */
function listSigns(sources, state, { role }) {
  const isAmbiguous = role !== "streaming" && state.sources.length > 1;
  return sources.flatMap((source) =>
    source.tracked_signs.map((sign) => ({
      ...sign,
      key: `${source.id}/${sign.key}`,
      sourceName: isAmbiguous ? getShortName(source, state) : undefined,
    })),
  );
}
