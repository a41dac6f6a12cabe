// Shortens long file names without removing the characters that distinguish them.

const CONTEXT_LENGTH = 3; // characters that are kept on each side of a difference

function countCommonCharacters(first, second) {
  const index = first.findIndex((character, index) => character !== second[index]);
  return index < 0 ? first.length : index;
}

/**
 * Returns a map from each of `names` to an abbreviation of about `maxLength` characters. It keeps each
 * position at which the name first differs from another, and then as much of its start and end as fits.
 */
export function abbreviateNames(names, maxLength) {
  const characterLists = [...new Set(names)].map((name) => [...name]);
  return new Map(
    characterLists.map((characters) => {
      const differences = characterLists
        .filter((other) => other !== characters)
        .map((other) => countCommonCharacters(characters, other));
      return [characters.join(""), abbreviateName(characters, [...new Set(differences)], maxLength)];
    }),
  );
}

function abbreviateName(characters, differences, maxLength) {
  if (characters.length <= maxLength) return characters.join("");
  const indices = characters.map((_, index) => index);
  const keptIndices = new Set(
    indices.filter((index) => differences.some((other) => Math.abs(index - other) <= CONTEXT_LENGTH)),
  );
  for (let offset = 0; !offset || keptIndices.size < maxLength - 3; offset++) {
    keptIndices.add(offset).add(characters.length - 1 - offset);
  }
  return indices
    .map((index) => (keptIndices.has(index) ? characters[index] : keptIndices.has(index - 1) ? "…" : ""))
    .join("");
}
