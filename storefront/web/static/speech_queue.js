// Decides what is spoken next. The browser's own queue cannot drop or shorten a single utterance.

import { BEARING_LABELS, formatSignLabel } from "./formatting.js";

const MIN_BACKLOG_TO_SHORTEN = 3; // waiting signs
const MAX_SIGNS_PER_UTTERANCE = 4; // the others wait, as they may leave the view meanwhile
const BACKLOG_RATE = 1.3; // relative speech rate while more than one sign waits

/** Returns the phrases that announce `sign` in full. */
export const describeSign = (sign) =>
  [formatSignLabel(sign), BEARING_LABELS[sign.bearing], sign.sourceName].filter(Boolean);

export class SpeechQueue {
  #messages = [];
  #signs = [];

  /** Enqueues `phrases` ahead of all signs. They replace a waiting message that has the same `key`. */
  addMessage(phrases, key) {
    this.#messages = this.#messages.filter((message) => key === undefined || message.key !== key);
    this.#messages.push({ phrases, key });
  }

  /** Enqueues `newSigns`. A waiting sign is updated from `currentSigns`, or dropped if it is not in it. */
  updateSigns(newSigns, currentSigns) {
    const keys = new Set([...this.#signs, ...newSigns].map((sign) => sign.key));
    this.#signs = [...keys].flatMap((key) => currentSigns.find((sign) => sign.key === key) ?? []);
  }

  clear() {
    [this.#messages, this.#signs] = [[], []];
  }

  /** Dequeues and returns `{ phrases, rate }`, or null if nothing waits. */
  takeNext() {
    if (this.#messages.length) return { phrases: this.#messages.shift().phrases, rate: 1 };
    if (!this.#signs.length) return null;
    const rate = this.#signs.length > 1 ? BACKLOG_RATE : 1;
    if (this.#signs.length < MIN_BACKLOG_TO_SHORTEN) {
      return { phrases: describeSign(this.#signs.shift()), rate };
    }
    const [{ bearing, sourceName }] = this.#signs;
    const group = this.#signs
      .filter((sign) => sign.bearing === bearing && sign.sourceName === sourceName)
      .slice(0, MAX_SIGNS_PER_UTTERANCE);
    this.#signs = this.#signs.filter((sign) => !group.includes(sign));
    const labels = new Set(group.map((sign) => sign.label));
    return { phrases: [...labels, bearing, sourceName].filter(Boolean), rate };
  }
}
