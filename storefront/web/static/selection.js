// The selection box on a frame: [left, top, right, bottom], normalized to the range 0 to 1.

import { $ } from "./dom.js";

const MIN_DRAG_PIXELS = 8; // along each axis; a shorter drag counts as a click
const KEY_STEP = 0.02;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clampToUnit = (value) => Math.min(Math.max(value, 0), 1);

/** Shows `box` in `frameView`, or hides the selection if `box` is null. */
export function drawBox(frameView, box) {
  const element = $(".selection-box", frameView);
  element.hidden = !box;
  if (!box) return;
  const [left, top, right, bottom] = box;
  element.style.inset = [top, 1 - right, 1 - bottom, left].map((inset) => `${100 * inset}%`).join(" ");
}

/**
 * Tracks the drag that the `pointerdown` event `startEvent` begins.
 * `onMove` and `onEnd` receive the box, or null if it is under MIN_DRAG_PIXELS or the drag is canceled.
 */
export function trackDrag(frameView, startEvent, onMove, onEnd) {
  const getPoint = (event, bounds) => [
    clampToUnit((event.clientX - bounds.left) / bounds.width),
    clampToUnit((event.clientY - bounds.top) / bounds.height),
  ];
  const [x1, y1] = getPoint(startEvent, frameView.getBoundingClientRect());
  const computeBox = (event) => {
    const bounds = frameView.getBoundingClientRect(); // an alert can move the frame during the drag
    const [x2, y2] = getPoint(event, bounds);
    const shortSide = Math.min(Math.abs(x1 - x2) * bounds.width, Math.abs(y1 - y2) * bounds.height);
    const box = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
    return shortSide >= MIN_DRAG_PIXELS ? box : null;
  };
  const endDrag = (box) => {
    frameView.onpointermove = frameView.onpointerup = frameView.onpointercancel = null;
    onEnd(box);
  };
  frameView.setPointerCapture(startEvent.pointerId);
  frameView.onpointermove = (event) => onMove(computeBox(event));
  frameView.onpointerup = (event) => endDrag(computeBox(event));
  frameView.onpointercancel = () => endDrag(null);
}

/**
 * Returns `box` moved by an arrow key, or with Shift resized at its lower right corner.
 * Returns `box` unchanged if the result would be out of bounds or empty, and null for any other key.
 */
export function applyArrowKey(box, { key, shiftKey }) {
  const direction = ARROW_DIRECTIONS[key];
  if (!direction) return null;
  const movedBox = box.map(
    (edge, index) => edge + (shiftKey && index < 2 ? 0 : KEY_STEP * direction[index % 2]),
  );
  const [left, top, right, bottom] = movedBox;
  const isInBounds = movedBox.every((edge) => Math.abs(edge - clampToUnit(edge)) < 1e-6);
  return isInBounds && Math.min(right - left, bottom - top) > KEY_STEP / 2 ? movedBox.map(clampToUnit) : box;
}
