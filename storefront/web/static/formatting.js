// Formats state values for display and speech.

export const BEARING_LABELS = { left: "on your left", ahead: "ahead", right: "on your right" };
export const QUALITY_MESSAGES = {
  dark: "The picture is too dark.",
  blurred: "The picture is blurred.",
};

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Returns the label of `sign` with its alternatives, as in `Kappa or Kapa`. */
export const formatSignLabel = (sign) => [sign.label, ...sign.alternatives].join(" or ");

/** Returns `name` without case, accents, spaces or punctuation, unless nothing else remains. */
export const normalizeName = (name) =>
  name
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\p{Diacritic}\p{P}\s]/gu, "") || name;

/** Returns true if few characters of either name are missing from the other, as after a typing error. */
export function isSpellingCorrection(oldName, newName) {
  const [oldCharacters, newCharacters] = [oldName, newName].map((name) => [...normalizeName(name)]);
  const maxLength = Math.max(oldCharacters.length, newCharacters.length);
  const commonCharacters = oldCharacters.filter((character) => {
    const index = newCharacters.indexOf(character);
    return index >= 0 && newCharacters.splice(index, 1);
  });
  return commonCharacters.length >= 0.7 * maxLength;
}

/** Formats `totalSeconds` as `1:05` or `1:02:05`. */
export function formatTime(totalSeconds) {
  const [hours, minutes, seconds] = [totalSeconds / 3600, (totalSeconds / 60) % 60, totalSeconds % 60].map(
    Math.floor,
  );
  const padDigits = (number) => String(number).padStart(2, "0");
  return hours ? `${hours}:${padDigits(minutes)}:${padDigits(seconds)}` : `${minutes}:${padDigits(seconds)}`;
}

export const getFileName = (path) => path.split(/[\\/]/).at(-1);

/** Returns the base name of a file source if it is unique in `state`, and otherwise the full name. */
export function getShortName(source, state) {
  if (!["video", "image"].includes(source.kind)) return source.name;
  const fileName = getFileName(source.name);
  const isAmbiguous = state.sources.some((other) => other !== source && getFileName(other.name) === fileName);
  return isAmbiguous ? source.name : fileName;
}

export const getSourceTitle = (source, state) =>
  source.id === state.device_source_id ? `This device (${source.name})` : getShortName(source, state);
