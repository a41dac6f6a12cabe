// The shared modal dialog: a name input, with an optional image, crop selector, file input or checkbox.

import { $, setText } from "./dom.js";
import { ConnectionError, getJson } from "./http.js";
import { reportEditResult, reportError } from "./notifications.js";

const MAX_SUGGESTIONS = 8;

const dialog = $("#form-dialog");
const nameInput = $("#form-name");
const fileInput = $("#form-files input");
const checkbox = $("#form-checkbox input");
const submitButton = $("#form-submit");
let activeSession, displayedError;
let getCheckboxDefault; // undefined once the user has set the checkbox

/**
 * Opens the dialog. `onSubmit({ name, files, isChecked })` performs the action, and resolves to the result of
 * an edit, if any; if it rejects, the dialog stays open and shows the error. The `checkbox` option is
 * `{ label, getDefault(name) }`. Resolves when the dialog closes, to true if the action succeeded.
 */
export function openDialog({
  title,
  help,
  submitLabel,
  onSubmit,
  initialName = "",
  nameLabel = "Brand",
  suggestions = [],
  imageUrl,
  checkbox: checkboxOptions,
  withName = true,
  withFiles = false,
  withCropSelector = false,
}) {
  if (dialog.open) return Promise.resolve(false);
  $("form", dialog).reset();
  setText($("#form-title"), title);
  setText($("#form-help"), help);
  showError(null);
  setBusy(false, submitLabel);
  Object.assign(nameInput, { value: initialName, required: withName && !withFiles });
  $("#form-name-field").hidden = !withName;
  setText($("#form-name-field span"), nameLabel);
  renderSuggestions(suggestions);
  $("#form-checkbox").hidden = !checkboxOptions;
  setText($("#form-checkbox span"), checkboxOptions?.label ?? "");
  getCheckboxDefault = checkboxOptions?.getDefault;
  checkbox.checked = Boolean(getCheckboxDefault?.(initialName));
  $("#form-image").hidden = !imageUrl;
  if (imageUrl) $("#form-image").src = imageUrl;
  $("#form-files").hidden = !withFiles;
  $("#crop-selector").hidden = !withCropSelector;
  dialog.classList.toggle("wide", withCropSelector);
  dialog.showModal(); // the browser restores the focus on close
  if (withName) nameInput.select();
  return new Promise((resolve) => {
    const session = (activeSession = { onSubmit, submitLabel, succeeded: false });
    dialog.addEventListener("close", () => resolve(session.succeeded), { once: true });
  });
}

function setBusy(isBusy, submitLabel) {
  submitButton.ariaDisabled = isBusy ? "true" : null;
  setText(submitButton, isBusy ? "Saving…" : submitLabel);
}

function showError(error) {
  displayedError = error;
  setText($("#form-error"), error?.message ?? "");
}

export function clearDialogConnectionError() {
  if (displayedError instanceof ConnectionError) showError(null);
}

$("form", dialog).onsubmit = async (event) => {
  event.preventDefault();
  if (submitButton.ariaDisabled === "true") return;
  const session = activeSession;
  setBusy(true);
  showError(null);
  try {
    const result = await session.onSubmit({
      name: nameInput.value.trim(),
      files: [...fileInput.files],
      isChecked: checkbox.checked,
    });
    session.succeeded = true;
    if (session === activeSession) dialog.close();
    if (result) reportEditResult(result);
  } catch (error) {
    if (session !== activeSession || !dialog.open) return reportError(error); // closed during the request
    showError(error);
    setBusy(false, session.submitLabel);
  }
};

$("#form-cancel").onclick = () => dialog.close();

checkbox.onchange = () => (getCheckboxDefault = undefined);

function renderSuggestions(names) {
  $("#brand-suggestions").replaceChildren(...names.map((name) => new Option(name)));
}

nameInput.oninput = async () => {
  const filter = nameInput.value;
  if (getCheckboxDefault) checkbox.checked = getCheckboxDefault(filter);
  const { brands } = await getJson("brands", { filter, limit: MAX_SUGGESTIONS }).catch(() => ({
    brands: [],
  }));
  if (filter !== nameInput.value) return;
  renderSuggestions(brands.map((brand) => brand.name));
};
