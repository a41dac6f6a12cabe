import assert from "node:assert/strict";
import { test } from "node:test";

import { importModule } from "./modules.js";

const { Announcer } = await importModule("announcements.js");
const { Guidance } = await importModule("guidance.js");
const { SpeechQueue, describeSign } = await importModule("speech_queue.js");

const [VIEWING, STREAMING] = [{ role: "viewing" }, { role: "streaming" }];

const createSign = (label, bearing = "left", fields = {}) => ({
  key: label,
  label,
  bearing,
  alternatives: [],
  size: [0.1, 0.03],
  ...fields,
});
const createSource = (id, signs = [], fields = {}) => ({
  id,
  name: id === 1 ? "browser" : `browser ${id}`,
  kind: "device",
  status: "live",
  tracked_signs: signs,
  ...fields,
});

/** Returns an announcer, and a function that passes it a state and returns the announced texts. */
function createAnnouncer() {
  const texts = [];
  const announcer = new Announcer({
    announceMessage: (phrases) => texts.push(phrases.join(", ")),
    announceSigns: (signs) => texts.push(...signs.map((sign) => describeSign(sign).join(", "))),
  });
  const applyState = (sources, { camera = STREAMING, time = 0, ownId = 1, serverId = "a" } = {}) => {
    announcer.announceChanges({ server_id: serverId, device_source_id: ownId, sources }, camera, time);
    return texts.splice(0);
  };
  return [announcer, applyState];
}

function drainQueue(queue) {
  const texts = [];
  for (let entry; (entry = queue.takeNext());) texts.push(entry.phrases.join(", "));
  return texts;
}

test("the queue drops only signs that left, and speaks the current bearing", () => {
  const queue = new SpeechQueue();
  const signs = ["A", "B", "C"].map((label) => createSign(label));
  queue.updateSigns(signs, signs);
  queue.updateSigns([], [createSign("C", "right"), signs[0]]);
  assert.deepEqual(drainQueue(queue), ["A, on your left", "C, on your right"]);
});

test("a backlog is shortened, and no sign of it is lost", () => {
  const queue = new SpeechQueue();
  const signs = [..."ABCDEFGH"].map((label) => createSign(label, label === "B" ? "right" : "left"));
  queue.updateSigns(signs, signs);
  assert.deepEqual(drainQueue(queue), ["A, C, D, E, left", "B, right", "F, G, H, left"]);
});

test("a message precedes signs, and replaces a waiting message with its key", () => {
  const queue = new SpeechQueue();
  queue.updateSigns([createSign("A")], [createSign("A")]);
  for (const [text, key] of [["old", "guidance"], ["first"], ["second"], ["new", "guidance"]]) {
    queue.addMessage([text], key);
  }
  assert.deepEqual(drainQueue(queue), ["first", "second", "new", "A, on your left"]);
});

test("a sign is announced once, with its alternatives", () => {
  const [, applyState] = createAnnouncer();
  const sources = [createSource(1, [createSign("Kappa", "ahead", { alternatives: ["Kapa"] })])];
  assert.deepEqual([applyState(sources), applyState(sources)], [["Kappa or Kapa, ahead"], []]);
});

test("a filming device never announces another device's signs", () => {
  const sources = [createSource(2, [createSign("Kappa")])];
  for (const role of ["streaming", "waiting"]) {
    assert.deepEqual(createAnnouncer()[1](sources, { camera: { role }, ownId: null }), []);
  }
  const viewerTexts = createAnnouncer()[1]([createSource(1), ...sources], { camera: VIEWING, ownId: null });
  assert.deepEqual(viewerTexts, ["Kappa, on your left, browser 2"]);
});

test("a camera problem is repeated every 30 s, and its end is announced once frames arrive", () => {
  const [, applyState] = createAnnouncer();
  const camera = { role: "streaming", problem: "Muted." };
  assert.deepEqual(applyState([createSource(1, [], { status: "stalled" })], { camera }), ["Muted."]);
  assert.deepEqual(applyState([], { camera, ownId: null, time: 29_000 }), []);
  assert.deepEqual(applyState([], { camera, ownId: null, time: 30_000 }), ["Muted."]);
  assert.deepEqual(applyState([], { ownId: null, time: 31_000 }), []);
  assert.deepEqual(applyState([createSource(1)], { time: 32_000 }), ["The camera is back."]);
});

test("a viewer hears that a device has stopped and is back", () => {
  const [, applyState] = createAnnouncer();
  const options = { camera: VIEWING, ownId: null };
  assert.deepEqual(
    [[createSource(1)], [], [], [createSource(1)]].map((sources) => applyState(sources, options)),
    [[], ["browser, has stopped filming."], [], ["browser, is back."]],
  );
});

test("a covered lens is announced each time, and so is its end", () => {
  const [, applyState] = createAnnouncer();
  const texts = ["dark", "dark", null, "dark"].flatMap((issue) =>
    applyState([createSource(1, [], { quality_issue: issue })]),
  );
  const darkText = "The picture is too dark.";
  assert.deepEqual(texts, [darkText, "The picture is bright enough again.", darkText]);
});

test("guidance reports only its target: each side, closeness and loss", () => {
  const [announcer, applyState] = createAnnouncer();
  announcer.guidance = new Guidance("Café Noir");
  const applySign = (time, bearing, size = [0.1, 0.03]) => {
    const signs = bearing ? [createSign("CAFE NOIR", bearing, { size })] : [];
    return applyState([createSource(1, [createSign("Other"), ...signs])], { time });
  };
  assert.deepEqual(applySign(0), []);
  assert.deepEqual(applySign(100, "left"), ["Café Noir, on your left"]);
  assert.deepEqual([applySign(200, "ahead"), applySign(300, "left"), applySign(600, "ahead")], [[], [], []]);
  assert.deepEqual(applySign(900, "ahead"), ["Café Noir, ahead"]);
  assert.deepEqual(applySign(1000, "ahead", [0.52, 0.1]), ["Café Noir, close, ahead"]);
  assert.deepEqual(applySign(1100, "ahead", [0.45, 0.08]), []);
  assert.deepEqual([applySign(1200), applySign(1300)], [["Café Noir, lost, last seen ahead"], []]);
  assert.deepEqual(applySign(1400, "right"), ["Café Noir, on your right"]);
});

test("guidance stays with one of two branches", () => {
  const guidance = new Guidance("Kappa");
  const firstBranch = createSign("Kappa");
  const secondBranch = createSign("Kappa", "right", { key: 2, size: [0.2, 0.05] });
  guidance.update([firstBranch], 0);
  for (const time of [100, 1000]) assert.equal(guidance.update([secondBranch, firstBranch], time), null);
});

test("guidance matches a part of an unlisted shop's text, but not of another brand", () => {
  const isMatch = (brand) => new Guidance("Masala").update([createSign("MASALA ZONE", "left", { brand })], 0);
  assert.ok(isMatch(null) && !isMatch("MASALA ZONE"));
});
