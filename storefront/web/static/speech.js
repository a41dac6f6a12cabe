// Outputs announcements: always to an ARIA live region, and through speech synthesis if it is enabled.

import { Announcer } from "./announcements.js";
import { $, createStorageItem } from "./dom.js";
import { setAlert } from "./notifications.js";
import { SpeechQueue, describeSign } from "./speech_queue.js";

const LIVE_REGION_DURATION_MS = 6000;
// Some voices omit an utterance's `end` event, so its duration is also estimated from its length.
const BASE_DURATION_MS = 1500;
const CHARACTER_DURATION_MS = 100;
const MAX_DURATION_MS = 20_000; // after this, an utterance that is still active is canceled
const DEFAULT_LANGUAGE = document.documentElement.lang;
// Scripts that an English voice spells out or skips. Kana is tested before Han, as Japanese uses both.
const SCRIPT_PATTERNS = Object.entries({
  ja: /[\p{sc=Hiragana}\p{sc=Katakana}]/u,
  ko: /\p{sc=Hangul}/u,
  zh: /\p{sc=Han}/u,
  ru: /\p{sc=Cyrillic}/u,
  el: /\p{sc=Greek}/u,
  ar: /\p{sc=Arabic}/u,
  he: /\p{sc=Hebrew}/u,
  th: /\p{sc=Thai}/u,
  hi: /\p{sc=Devanagari}/u,
});

const [toggle, storedPreference] = [$("#speech-toggle"), createStorageItem("localStorage", "speak")];
const queue = new SpeechQueue();
let activeUtterances = null; // the reference also keeps Chrome from collecting them before their events

export const announcer = new Announcer({ announceMessage, announceSigns });

/** Returns the language tag for the script of `text`, preferring the user's regional variant. */
function detectLanguage(text) {
  const language = SCRIPT_PATTERNS.find(([, pattern]) => pattern.test(text))?.[0] ?? DEFAULT_LANGUAGE;
  return navigator.languages.find((tag) => tag.split("-")[0] === language) ?? language;
}

function writeLiveRegion(phrases) {
  const paragraph = Object.assign(document.createElement("p"), { textContent: phrases.join(", ") });
  $("#announcer").append(paragraph);
  setTimeout(() => paragraph.remove(), LIVE_REGION_DURATION_MS);
}

/** Announces `phrases`, instead of a waiting message with the same `key`. `urgent` cancels all speech first. */
export function announceMessage(phrases, { key, urgent = false } = {}) {
  writeLiveRegion(phrases);
  if (!toggle.checked) return;
  if (urgent) cancelSpeech();
  queue.addMessage(phrases, key);
  speakNext();
}

function announceSigns(newSigns, currentSigns) {
  newSigns.map(describeSign).forEach(writeLiveRegion);
  if (!toggle.checked) return;
  queue.updateSigns(newSigns, currentSigns);
  speakNext();
}

/** Speaks the next entry of the queue, each phrase in its own language, unless an entry is being spoken. */
function speakNext() {
  const entry = !activeUtterances && queue.takeNext();
  if (!entry) return;
  const isSingleLanguage = new Set(entry.phrases.map(detectLanguage)).size === 1;
  const texts = isSingleLanguage ? [entry.phrases.join(", ")] : entry.phrases;
  const utterances = (activeUtterances = texts.map((text) => createUtterance(text, entry.rate)));
  const startTime = performance.now();
  const finishEntry = () => {
    if (activeUtterances !== utterances) return;
    activeUtterances = null;
    speakNext();
  };
  const checkTimeout = () => {
    if (activeUtterances !== utterances) return;
    if (speechSynthesis.speaking) {
      if (performance.now() - startTime < MAX_DURATION_MS) return setTimeout(checkTimeout, 500);
      speechSynthesis.cancel();
    }
    finishEntry();
  };
  utterances.at(-1).onend = finishEntry;
  utterances.at(-1).onerror = (event) => {
    reportSpeechError(event);
    finishEntry();
  };
  setTimeout(checkTimeout, BASE_DURATION_MS + CHARACTER_DURATION_MS * texts.join().length);
  for (const utterance of utterances) speechSynthesis.speak(utterance);
}

const createUtterance = (text, rate) =>
  Object.assign(new SpeechSynthesisUtterance(text), {
    lang: detectLanguage(text),
    rate,
    onstart: () => setAlert("speech", null),
    onerror: reportSpeechError,
  });

function reportSpeechError({ error }) {
  if (error === "not-allowed") requestUserActivation();
  else if (toggle.checked && !["canceled", "interrupted"].includes(error)) {
    setAlert("speech", "This browser has no voice to speak with.", { dismissible: true });
  }
}

function startSpeech() {
  if (!toggle.checked) return;
  const target = announcer.guidance?.target;
  announceMessage([target ? `Looking for ${target}.` : "Speaking sightings."], { urgent: true });
  announcer.reset();
}

/** Turns speech on if the browser supports it, without an announcement. */
export function enableSpeech() {
  toggle.checked = Boolean(window.speechSynthesis);
  storedPreference.set(toggle.checked);
}

function cancelSpeech() {
  activeUtterances = null;
  queue.clear();
  speechSynthesis.cancel();
}

/** After a page load, browsers block speech synthesis until it is called from a click or key handler. */
function requestUserActivation() {
  setAlert("speech", "Tap the page or press a key to let it speak.");
  document.onclick = document.onkeyup = () => {
    document.onclick = document.onkeyup = null;
    setAlert("speech", null);
    startSpeech();
  };
}

toggle.onchange = () => {
  storedPreference.set(toggle.checked);
  setAlert("speech", null);
  if (toggle.checked) startSpeech();
  else cancelSpeech();
};

toggle.parentElement.hidden = !window.speechSynthesis;
toggle.checked = Boolean(window.speechSynthesis) && storedPreference.get() === "true";
if (toggle.checked && !navigator.userActivation?.hasBeenActive) requestUserActivation();
