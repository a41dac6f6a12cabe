// The Brands tab: each brand in the database, with its crops, names and false alarms.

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
import { formatCount, isSpellingCorrection } from "./formatting.js";
import { startGuidance } from "./guidance_bar.js";
import { buildUrl, getJson, postJson } from "./http.js";
import { bindEditButton } from "./notifications.js";

const MAX_LISTED_BRANDS = 100; // a database of a country's chains has thousands
const KIND_LABELS = { crop: "Crop", name: "Name", false_alarm: "False alarm" };

/** Shows the image of `item`, or the text placeholder if `item` is falsy. */
function renderThumbnail(thumbnail, item) {
  setVisible($("img", thumbnail), item);
  setVisible($("span", thumbnail), !item);
  if (item) setAttribute($("img", thumbnail), "src", buildUrl(`items/${item.id}.jpg`));
}

function createItemView() {
  const element = cloneTemplate("item");
  let item;
  bindEditButton($("button", element), () =>
    postJson(`items/${item.id}/${item.removed ? "restore" : "remove"}`),
  );

  function update(newItem) {
    item = newItem;
    const kindLabel = KIND_LABELS[item.kind];
    const description = `${kindLabel.toLowerCase()} ${item.number} of ${item.brand}`;
    element.classList.toggle("removed", item.removed);
    renderThumbnail($(".thumbnail", element), item.kind !== "name" && item);
    setAttribute($("img", element), "alt", description);
    setText($("b", element), item.text ? `${kindLabel}: ${item.text}` : kindLabel);
    setText($("small", element), item.origin);
    setAttribute($("small", element), "title", item.origin);
    setButtonLabel($("button", element), item.removed ? "Restore" : "Delete", description);
  }

  return { element, update };
}

function summarizeBrand(brand) {
  if (brand.removed) return "Removed";
  const countItems = (kind) => brand.items.filter((item) => item.kind === kind && !item.removed).length;
  const kinds = Object.entries(KIND_LABELS).filter(([kind]) => countItems(kind));
  return kinds.map(([kind, label]) => formatCount(countItems(kind), label.toLowerCase())).join(", ");
}

function openAddDialog(title, initialName) {
  return openDialog({
    title,
    initialName,
    help: "A name alone finds signs that spell it. Pictures also find an emblem.",
    submitLabel: "Add",
    withFiles: true,
    onSubmit({ name, files }) {
      const form = new FormData();
      for (const file of files) form.append("file", file);
      return postJson("brands", { name }, files.length ? form : undefined);
    },
  });
}

function openRenameDialog(brand) {
  const spellingCheckbox = {
    label: `Change the spelling too: look for the new name instead of “${brand.name}”`,
    getDefault: (newName) => isSpellingCorrection(brand.name, newName),
  };
  return openDialog({
    title: `Rename ${brand.name}`,
    help: "Under the name of another brand, the two become one.",
    submitLabel: "Rename",
    initialName: brand.name,
    checkbox: brand.has_own_spelling ? spellingCheckbox : undefined,
    onSubmit: ({ name, isChecked }) =>
      postJson("brands/rename", { name: brand.name, new_name: name, rename_spelling: isChecked }),
  });
}

function createBrandView() {
  const element = cloneTemplate("brand");
  const [details, removeButton] = [$("details", element), $(".remove", element)];
  const renderItems = createKeyedList($(".items", element), (item) => item.id, createItemView);
  let brand;

  bindEditButton(removeButton, () =>
    postJson(`brands/${brand.removed ? "restore" : "remove"}`, { name: brand.name }),
  );
  $(".add", element).onclick = () => openAddDialog(`Add to ${brand.name}`, brand.name);
  $(".rename", element).onclick = () => openRenameDialog(brand);
  $(".guide", element).onclick = () => startGuidance(brand.name);
  details.ontoggle = () => update(brand);

  function update(newBrand) {
    brand = newBrand;
    const crops = brand.items.filter((item) => item.kind === "crop" && item.removed === brand.removed);
    element.classList.toggle("removed", brand.removed);
    renderThumbnail($("summary .thumbnail", element), crops[0]);
    setText($("summary .thumbnail span", element), [...brand.name][0]);
    setText($("summary b", element), brand.name);
    setText($("summary small", element), summarizeBrand(brand));
    setButtonLabel(removeButton, brand.removed ? "Restore" : "Remove", brand.name);
    setButtonLabel($(".add", element), "Add picture", brand.name);
    setButtonLabel($(".rename", element), "Rename", brand.name);
    setButtonLabel($(".guide", element), "Guide me", brand.name);
    setVisible($(".guide", element), !brand.removed, removeButton);
    if (details.open) renderItems(brand.items.map((item, index) => ({ ...item, number: index + 1 })));
  }

  return { element, update };
}

const renderBrandList = createKeyedList($("#brands"), (brand) => brand.name, createBrandView);
const renderRemovedList = createKeyedList($("#removed-brands"), (brand) => brand.name, createBrandView);
let latestResult;
let latestRequestKey; // server ID, database version and filter of the most recent request

/** Fetches and renders the brand list if the database version or the filter has changed. */
export async function renderBrands(state) {
  setText($("#brands-tab .count"), state.database.brand_count.toLocaleString("en"));
  setText($("#database-note"), formatDatabaseNote(state.database));
  $("#filter").oninput = () => renderBrands(state);
  const filter = $("#filter").value.trim();
  const requestKey = [state.server_id, state.database.version, filter].join();
  if (requestKey === latestRequestKey) return;
  latestRequestKey = requestKey;
  const result = await getJson("brands", { filter, limit: MAX_LISTED_BRANDS }).catch(() => null);
  if (requestKey !== latestRequestKey) return;
  if (!result) {
    latestRequestKey = undefined; // retry with the next state
    return;
  }
  latestResult = result;
  renderBrandList(result.brands);
  setText($("#brands-status"), formatListStatus(result.total, filter));
  renderRemovedBrands();
}

/** Renders the collapsed section of removed brands. Its list is built only while it is expanded. */
function renderRemovedBrands() {
  const { removed_brands: brands, removed_total: total, purgeable_count: purgeableCount } = latestResult;
  renderRemovedList($("#removed").open ? brands : []);
  setVisible($("#removed"), total || (purgeableCount && !$("#filter").value.trim()), $("#brands"));
  const summary = total ? formatCount(total, "removed brand") : formatCount(purgeableCount, "deleted item");
  setText($("#removed > summary"), summary);
  setText($("#removed-status"), total ? formatListStatus(total) : "");
}

function formatListStatus(matchCount, filter) {
  if (matchCount > MAX_LISTED_BRANDS) {
    return `${formatCount(matchCount - MAX_LISTED_BRANDS, "more brand")}. Type a part of a name to find one.`;
  }
  if (matchCount) return "";
  return filter ? "No brand has that in its name." : "No brands yet.";
}

function formatDatabaseNote({ exists, created_path: createdPath, read_only: isReadOnly }) {
  if (isReadOnly) return "The database is read-only.";
  if (createdPath) return `These brands are saved in ${createdPath}.`;
  return exists ? "" : "No database is open. The first brand that you enrol creates one.";
}

$("#add-brand").onclick = () => openAddDialog("Add a brand", "");
$("#removed").ontoggle = renderRemovedBrands;
$("#purge").onclick = () =>
  openDialog({
    title: `Purge ${formatCount(latestResult.purgeable_count, "item")}?`,
    help:
      "All removed brands and all deleted crops, names and false alarms are erased from the database. " +
      "They cannot be restored, and no earlier change can be undone afterwards.",
    submitLabel: "Purge",
    withName: false,
    onSubmit: () => postJson("brands/purge"),
  });
