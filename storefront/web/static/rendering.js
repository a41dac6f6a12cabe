// Draws a frame and its detection overlay.

import { $ } from "./dom.js";
import { formatSignLabel } from "./formatting.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export function drawFrame(frameView, image) {
  const canvas = Object.assign($("canvas", frameView), { width: image.width, height: image.height });
  canvas.getContext("2d").drawImage(image, 0, 0);
  frameView.style.setProperty("--aspect", image.width / image.height);
}

/** Draws the detections of `frame`, or clears them if it is null. Coordinates refer to `frame.size`. */
export function drawDetections(frameView, frame) {
  const detections = frame?.detections ?? [];
  if (frame) $(".outlines", frameView).setAttribute("viewBox", `0 0 ${frame.size.join(" ")}`);
  $(".outlines", frameView).replaceChildren(...detections.map(createPolygon));
  $(".labels", frameView).replaceChildren(
    ...detections.map((detection) => createLabel(detection, frame.size)),
  );
}

function createPolygon({ brand, quad }) {
  const polygon = document.createElementNS(SVG_NAMESPACE, "polygon");
  polygon.setAttribute("points", quad.join(" "));
  polygon.classList.toggle("unlisted", !brand);
  return polygon;
}

/** Returns a label above the box. Near the frame's right edge it is right-aligned to avoid clipping. */
function createLabel({ brand, text, alternatives = [], box: [left, top, right] }, [width, height]) {
  const label = document.createElement("span");
  label.textContent = formatSignLabel({ label: brand ?? text, alternatives });
  label.classList.toggle("unlisted", !brand);
  label.style.top = `max(0px, ${(100 * top) / height}% - 1.45rem)`;
  if (left < 0.65 * width) label.style.left = `${(100 * left) / width}%`;
  else label.style.right = `${100 - (100 * right) / width}%`;
  return label;
}
