import assert from "node:assert/strict";
import { test } from "node:test";

import { importModule } from "./modules.js";

const { isSpellingCorrection } = await importModule("formatting.js");
const { abbreviateNames } = await importModule("name_abbreviation.js");

test("abbreviations stay distinct wherever the names differ", () => {
  const baseName = "2026-05-01_shopping_street_front_camera_000123.mp4";
  for (let first = 0; first < baseName.length; first++) {
    for (let second = first; second < baseName.length; second += 7) {
      const names = [baseName, ...[first, second].map((index) => [...baseName].with(index, "X").join(""))];
      const abbreviations = [...abbreviateNames(names, 18).values()];
      assert.equal(new Set(abbreviations).size, new Set(names).size);
      assert.ok(abbreviations.every((text) => text.length <= 20));
    }
  }
});

test("a short name is not abbreviated", () => {
  assert.equal(abbreviateNames(["walk.mp4"], 18).get("walk.mp4"), "walk.mp4");
});

test("only a similar name counts as a spelling correction", () => {
  assert.ok(isSpellingCorrection("Subwya", "Subway"));
  assert.ok(!isSpellingCorrection("M&S", "Marks & Spencer"));
  assert.ok(!isSpellingCorrection("Tesco", "Tesco (High Street)"));
});
