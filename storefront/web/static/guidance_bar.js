// The controls that start and stop guidance to a shop. The choice persists across reloads.

import { openDialog } from "./dialog.js";
import { $, createStorageItem, setText, setVisible } from "./dom.js";
import { Guidance } from "./guidance.js";
import { getJson } from "./http.js";
import { announceMessage, announcer, enableSpeech } from "./speech.js";

const [startButton, statusBar] = [$("#start-guidance"), $("#guidance-status")];
const storedTarget = createStorageItem("sessionStorage", "guidance");
let database, checkedVersion;

/** Guides to `target`, or ends guidance if it is empty. */
function setTarget(target) {
  storedTarget.set(target);
  announcer.guidance = target ? new Guidance(target) : null;
  setVisible(target ? statusBar : startButton, true);
  setVisible(target ? startButton : statusBar, false, target ? $("button", statusBar) : startButton);
  renderGuidance();
}

export const renderGuidance = () => setText($("p", statusBar), announcer.guidance?.status ?? "");

export function startGuidance(target) {
  setTarget(target);
  enableSpeech();
  announceMessage([`Looking for ${target}.`], { urgent: true });
  announcer.reset();
}

function stopGuidance(message) {
  setTarget("");
  announceMessage([message], { urgent: true });
  announcer.reset();
}

/** Resolves to the brand that `name` denotes, or to `name` if it may be an unlisted shop's; else null. */
async function resolveTarget(name) {
  const { brands } = await getJson("brands", { filter: name, limit: 1 });
  if (brands[0]?.is_exact_match) return brands[0].name;
  return database?.finds_unlisted_shops ? name : null;
}

startButton.onclick = async () => {
  let target;
  const hasSucceeded = await openDialog({
    title: "Guide me to a shop",
    help: "The page then speaks only of that shop: on which side it is, and when it is close or lost.",
    submitLabel: "Start",
    async onSubmit({ name }) {
      target = name && (await resolveTarget(name));
      if (!target) throw new Error("No brand has that name. Choose a suggestion, or add it under Brands.");
    },
  });
  if (hasSucceeded) startGuidance(target);
};
$("button", statusBar).onclick = () => stopGuidance("Guidance stopped.");

/** Follows a rename of the target, and ends guidance if the target can no longer be recognized. */
async function validateTarget(state) {
  const oldTarget = announcer.guidance.target;
  if (Object.hasOwn(state.renamed_brands, oldTarget)) setTarget(state.renamed_brands[oldTarget]);
  const { guidance } = announcer;
  const isValid = await resolveTarget(guidance.target).catch(() => true);
  if (!isValid && guidance === announcer.guidance) {
    stopGuidance(`${guidance.target} is no longer enrolled. Guidance stopped.`);
  }
}

/** Call this before `announcer.announceChanges(state)`, so that a renamed target is not reported lost. */
export function updateGuidance(state) {
  const version = `${state.server_id}/${state.database.version}`;
  database = state.database;
  if (announcer.guidance && version !== checkedVersion) validateTarget(state);
  checkedVersion = version;
}

setTarget(storedTarget.get() ?? "");
