// The Sightings tab: a summary of the signs in view, and the list of recent sightings.

import { openDialog } from "./dialog.js";
import {
  $,
  cloneTemplate,
  createKeyedList,
  setAttribute,
  setButtonLabel,
  setText,
  setVisible,
} from "./dom.js";
import { BEARING_LABELS, formatSignLabel, formatTime, getFileName, getShortName } from "./formatting.js";
import { buildUrl, postJson } from "./http.js";
import { abbreviateNames } from "./name_abbreviation.js";
import { bindEditButton, reportError, undoChange } from "./notifications.js";

const TOUCH_FREEZE_MS = 4000; // how long the list stays frozen after a touch
const MAX_SOURCE_NAME_LENGTH = 18; // characters that fit into a row on a phone
const TIMESTAMP_FORMAT = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });

const list = $("#sightings");
let state, isOnline;

let [abbreviations, abbreviatedNamesKey] = [new Map(), ""];

function getSourceName(row) {
  if (row.file) return getFileName(row.file);
  const source = state.sources.find((source) => source.id === row.source_id);
  return source ? getShortName(source, state) : row.source_name;
}

/** Returns the start time of `row`, which is empty for a still image. */
function formatStartTime(row) {
  if (row.file) return "";
  return row.timestamp ? TIMESTAMP_FORMAT.format(1000 * row.timestamp) : formatTime(row.position);
}

/** Returns the note beside the label of `row`: its correction, its alternatives, or that it is unlisted. */
function formatNote({ correction, brand, text, label, alternatives }) {
  if (!correction) return brand ? alternatives.map((name) => `or ${name}`).join(" ") : "Unlisted";
  if (!correction.brand) return "False alarm";
  return (brand ?? text) === label ? "Enrolled" : `Was ${brand ?? text}`;
}

/** Updates `abbreviations` for the source names of `rows`, if those have changed. */
function updateAbbreviations(rows) {
  const names = [...new Set(rows.map(getSourceName))];
  if (names.join("\n") === abbreviatedNamesKey) return;
  [abbreviations, abbreviatedNamesKey] = [abbreviateNames(names, MAX_SOURCE_NAME_LENGTH), names.join("\n")];
}

function createRowView() {
  const element = cloneTemplate("sighting");
  const image = $("img", element);
  const primaryButton = $(".primary-action", element); // False alarm, Enrol or Undo
  const renameButton = $(".rename", element);
  const seekButton = $(".seek", element);
  let row;

  const sendCorrection = (query) =>
    postJson(`sightings/${row.id}/correct`, { server_id: row.serverId, ...query });
  bindEditButton(primaryButton, () => {
    if (row.correction) return undoChange(row.correction.change_id, row.serverId);
    return sendCorrection(row.brand ? {} : { name: row.text });
  });
  renameButton.onclick = () => {
    const brandOptions = {
      title: `Not ${row.brand}?`,
      help: `The sign is enrolled under its right name, and no longer taken for ${row.brand}.`,
      suggestions: row.alternatives,
    };
    const unlistedOptions = {
      title: "Correct the text",
      help: "The shop is enrolled under this name, so that it is named correctly from now on.",
      nameLabel: "Name",
      initialName: row.text,
    };
    openDialog({
      ...(row.brand ? brandOptions : unlistedOptions),
      submitLabel: "Correct",
      imageUrl: image.src,
      onSubmit: ({ name }) => sendCorrection({ name }),
    });
  };
  seekButton.onclick = async () => {
    const query = { server_id: row.serverId, position: row.seek_position };
    await postJson(`sources/${row.source_id}/pause`, query).catch(reportError);
    $(`.tile[data-source="${row.source_id}"]`)?.scrollIntoView({ block: "nearest" });
  };

  function update(newRow) {
    row = newRow;
    const [sourceName, startTime] = [getSourceName(row), formatStartTime(row)];
    const duration = !row.in_view && row.duration > 0 && `${row.duration.toFixed(1)} s`;
    const subject = [row.label, sourceName, startTime].filter(Boolean).join(", ");
    const snapshotQuery = { server_id: row.serverId, version: row.snapshot_version };
    setAttribute(image, "src", buildUrl(`sightings/${row.id}.jpg`, snapshotQuery));
    setAttribute(image, "alt", `The sign taken for ${row.label}`);
    setText($("b", element), row.label);
    setText($(".note", element), formatNote(row));
    setAttribute($(".title", element), "title", `${row.label} ${formatNote(row)}`.trim());
    setText($(".source-name", element), abbreviations.get(sourceName));
    setAttribute($(".source-name", element), "title", sourceName);
    setText($(".timing", element), [startTime, duration].map((text) => (text ? ` · ${text}` : "")).join(""));
    const isRejected = Boolean(row.correction && !row.correction.brand);
    setVisible($(".badge", element), isOnline && row.in_view && !isRejected);
    element.classList.toggle("rejected", isRejected);
    const detectionAction = row.brand ? "False alarm" : "Enrol";
    setButtonLabel(primaryButton, row.correction ? "Undo" : detectionAction, subject);
    setButtonLabel(renameButton, row.brand ? "Other brand" : "Correct text", subject);
    setAttribute(seekButton, "aria-label", `Show: ${subject}`);
    setVisible(renameButton, !row.correction, primaryButton);
    setVisible(
      primaryButton,
      !row.correction || state.undoable_change_ids.includes(row.correction.change_id),
      list,
    );
    setVisible(seekButton, row.seek_position !== null, primaryButton);
  }

  return { element, update };
}

const renderRows = createKeyedList(list, (row) => `${row.serverId}/${row.id}`, createRowView);

// While the pointer is over the list, no rows are inserted or removed, so that a click hits the intended row.
let [visibleRows, isHovered, lastTouchTime] = [[], false, -Infinity];
list.onpointerenter = (event) => (isHovered = event.pointerType !== "touch");
list.onpointerleave = () => (isHovered = false);
list.addEventListener("touchstart", () => (lastTouchTime = performance.now()), { passive: true });
$("#pending-sightings").onclick = () => {
  [isHovered, lastTouchTime] = [false, -Infinity];
  renderSightings(state, isOnline);
};

/** Renders the sightings of `newState`, newest first. Unless `isConnected`, none is marked as in view. */
export function renderSightings(newState, isConnected) {
  [state, isOnline] = [newState, isConnected];
  const rows = state.sightings.map((row) => ({ ...row, serverId: state.server_id })).reverse();
  const isInteracting = isHovered || performance.now() - lastTouchTime < TOUCH_FREEZE_MS;
  const isFrozen = isInteracting && visibleRows[0]?.serverId === state.server_id;
  visibleRows = isFrozen
    ? visibleRows.map((oldRow) => rows.find((row) => row.id === oldRow.id) ?? { ...oldRow, in_view: false })
    : rows;
  updateAbbreviations(visibleRows);
  renderRows(visibleRows);

  const pendingCount = rows.filter((row) => !visibleRows.includes(row)).length;
  setVisible($("#pending-sightings"), pendingCount, list);
  setText($("#pending-sightings"), `${pendingCount} new`);
  setText($("#sightings-tab .count"), rows.length ? String(rows.length) : "");
  setVisible($("#no-sightings"), !rows.length);
  setText(
    $("#no-sightings"),
    state.database.brand_count || state.database.finds_unlisted_shops
      ? "Each sign that is recognised is listed here."
      : "The database has no brands yet. Enrol a sign from the picture, or add one under Brands.",
  );
  renderSummary();
}

function renderSummary() {
  const activeSources = isOnline ? state.sources.filter((source) => source.has_current_frame) : [];
  const signs = activeSources.flatMap((source) => source.signs);
  const brands = [...new Set(signs.map(formatSignLabel))].join(", ");
  const summary = signs.length === 1 ? `${brands}, ${BEARING_LABELS[signs[0].bearing]}` : brands;
  $("#in-view").classList.toggle("has-signs", signs.length > 0);
  setText(
    $("#in-view"),
    summary || (activeSources.length ? "No known sign in view" : "Nothing is being watched"),
  );
}
