// Enrolls a sign by cropping it from a full-resolution frame.

import { openDialog } from "./dialog.js";
import { $, setText } from "./dom.js";
import { postJson, sendRequest } from "./http.js";
import { drawFrame } from "./rendering.js";
import { applyArrowKey, drawBox, trackDrag } from "./selection.js";

const DEFAULT_BOX = [0.3, 0.4, 0.7, 0.6];

const frameView = $("#crop-selector .frame-view");
let selectedBox;

function setSelectedBox(box) {
  selectedBox = box;
  drawBox(frameView, box);
}

/**
 * Opens the enrollment dialog for `frame` of `source`, with `initialBox` selected if it is given. `preview`
 * is the canvas that displays `frame`, and is used if the server no longer has the full-resolution frame.
 * A file is paused at that frame, so that the new brand is then detected in it. Canceling resumes it.
 */
export async function enrollSign(source, frame, preview, initialBox) {
  const [path, query] = [`sources/${source.id}`, { server_id: frame.serverId }];
  const wasPlaying = source.status === "playing";
  const [jpeg] = await Promise.all([
    sendRequest(`${path}/frame.jpg`, { ...query, frame_id: frame.frame_id }, (response) =>
      response.blob(),
    ).catch(() => null),
    ["video", "slideshow"].includes(source.kind) &&
      (wasPlaying || source.frame_id !== frame.frame_id) &&
      postJson(`${path}/pause`, { ...query, position: frame.position }),
  ]);
  drawFrame(frameView, jpeg ? await createImageBitmap(jpeg) : preview);
  setSelectedBox(initialBox ?? DEFAULT_BOX);
  const dialogResult = openDialog({
    title: "Enrol a sign",
    help: "Drag a box around it, and name it.",
    submitLabel: "Enrol",
    withCropSelector: true,
    onSubmit: async ({ name }) => postJson("brands", { name }, await cropSelection()),
  });
  (initialBox ? $("#form-name") : frameView).focus();
  if (!(await dialogResult) && wasPlaying) await postJson(`${path}/play`, query);
}

/** Resolves to the selected region as a PNG blob. */
function cropSelection() {
  const frameCanvas = $("canvas", frameView);
  const [left, top, right, bottom] = selectedBox.map((edge, index) =>
    Math.round(edge * (index % 2 ? frameCanvas.height : frameCanvas.width)),
  );
  const cropCanvas = document.createElement("canvas");
  Object.assign(cropCanvas, { width: Math.max(right - left, 1), height: Math.max(bottom - top, 1) });
  cropCanvas.getContext("2d").drawImage(frameCanvas, -left, -top);
  return new Promise((resolve) => cropCanvas.toBlob(resolve));
}

frameView.onpointerdown = (event) =>
  trackDrag(
    frameView,
    event,
    (box) => drawBox(frameView, box ?? selectedBox),
    (box) => {
      setSelectedBox(box ?? selectedBox);
      // On touch screens, focusing the input would open the virtual keyboard over the box.
      if (box && event.pointerType !== "touch") $("#form-name").focus();
    },
  );

frameView.onkeydown = (event) => {
  const movedBox = applyArrowKey(selectedBox, event);
  if (!movedBox && event.key !== "Enter") return;
  event.preventDefault();
  if (!movedBox) return $("#form-name").focus();
  setSelectedBox(movedBox);
  const [left, top, right, bottom] = selectedBox.map((edge) => Math.round(100 * edge));
  setText($("#box-position"), `From ${left}% to ${right}% across, and from ${top}% to ${bottom}% down.`);
};
