// Guidance to one shop: reports its side, and when it is close or lost.

import { BEARING_LABELS, normalizeName } from "./formatting.js";

const BEARING_DEBOUNCE_MS = 300; // a sign on the border of two sides would otherwise alternate
// A sign is close if its box reaches either fraction of the image's longer side. With a field of view of
// 65°, a sign of 3 by 0.75 m is then within 6 m.
const CLOSE_MEAN_SIDE = 0.2;
const CLOSE_WIDTH = 0.5;
const CLOSE_HYSTERESIS = 0.7; // of those fractions, below which a close sign is distant again
const MIN_PARTIAL_MATCH_LENGTH = 5; // characters

/** Returns the size of `sign`, where 1 is the threshold for a close sign. */
const computeProximity = ({ size: [width, height] }) =>
  Math.max(Math.sqrt(width * height) / CLOSE_MEAN_SIDE, width / CLOSE_WIDTH);

/** Returns true if `sign` is `target`. An unlisted shop's text may have further words, such as its trade. */
function matchesTarget(sign, target) {
  const targetName = normalizeName(target);
  const names = [sign.label, ...sign.alternatives].map(normalizeName);
  const allowsPartialMatch = sign.brand === null && targetName.length >= MIN_PARTIAL_MATCH_LENGTH;
  return names.some((name) => (allowsPartialMatch ? name.includes(targetName) : name === targetName));
}

export class Guidance {
  #current = null; // the `key`, `bearing` and `isClose` that were last reported
  #bearingChangeTime = null;

  /** `target` is a brand, or the text of an unlisted shop. */
  constructor(target) {
    this.target = target;
    this.reset();
  }

  /** Discards the last report, so that the next `update` reports the target if it is in view. */
  reset() {
    this.#current = null;
    this.status = `Looking for ${this.target}`;
  }

  /** Returns the phrases to announce for the `signs` in view at `time` (ms), or null if nothing changed. */
  update(signs, time) {
    const [sign, previous] = [this.#selectSign(signs), this.#current];
    if (!sign) {
      this.#current = null;
      return previous && this.#report("lost", `last seen ${BEARING_LABELS[previous.bearing]}`);
    }
    const isClose = computeProximity(sign) >= (previous?.isClose ? CLOSE_HYSTERESIS : 1);
    const hasTurned = previous && sign.bearing !== previous.bearing;
    this.#bearingChangeTime = hasTurned ? (this.#bearingChangeTime ?? time) : null;
    const isTurnStable = hasTurned && time - this.#bearingChangeTime >= BEARING_DEBOUNCE_MS;
    if (previous && isClose === previous.isClose && !isTurnStable) {
      previous.key = sign.key;
      return null;
    }
    [this.#current, this.#bearingChangeTime] = [{ key: sign.key, bearing: sign.bearing, isClose }, null];
    return this.#report(isClose && "close", BEARING_LABELS[sign.bearing], sign.sourceName);
  }

  /** Returns the sign that was last reported if it is still in view, or else the target's largest. */
  #selectSign(signs) {
    const matches = signs
      .filter((sign) => matchesTarget(sign, this.target))
      .sort((first, second) => computeProximity(second) - computeProximity(first));
    return matches.find((sign) => sign.key === this.#current?.key) ?? matches[0];
  }

  #report(...details) {
    const phrases = [this.target, ...details.filter(Boolean)];
    this.status = phrases.join(", ");
    return phrases;
  }
}
