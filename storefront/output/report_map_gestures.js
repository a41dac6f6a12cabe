// Drag, pinch, wheel and tap on the map, and the brand table's links to it. Requires report_map.js.
"use strict";

const MAX_TAP_MOVEMENT = 6; // pixels; a pointer that moves further is dragging
const DOT_RADIUS = 10; // pixels within which a dot takes precedence over a label
const TAP_RADIUS = 22; // pixels
const WHEEL_PIXELS_PER_DOUBLING = 250;
const PINCH_WHEEL_FACTOR = 4; // a touchpad reports a pinch as small wheel steps with `ctrlKey`
const WHEEL_LINE_HEIGHT = 30; // pixels

const pointers = new Map(); // the position of each pressed pointer, by id
// The start of the last gesture. A click's own position is unusable, as phones move it to a nearby link.
let gesture = null;

/** Return the position of `event` in pixels from the map's top left corner. */
function toMapPoint(event) {
  const { left, top } = map.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

const computeDistance = (first, second) => Math.hypot(first.x - second.x, first.y - second.y);

/** Return the center of the first two pointers and their distance, which is 0 for a single pointer. */
function measurePointers() {
  const [first, second = first] = pointers.values();
  return { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2, spread: computeDistance(first, second) };
}

/** Return the shop that a tap at `point` on the element `target` selects, or undefined. */
function findTappedShop(point, target) {
  const getDistance = (shop) => computeDistance(point, toPixels(shop));
  const nearest = shops.reduce((best, shop) => (getDistance(shop) < getDistance(best) ? shop : best), shops[0]);
  if (!nearest) return undefined;
  const labeledShop = shops.find((shop) => shop.label === target);
  if (labeledShop && getDistance(nearest) > DOT_RADIUS) return labeledShop;
  return getDistance(nearest) <= TAP_RADIUS ? nearest : undefined;
}

/** Show the card of `shop`, with a button for each other shop at the same position. */
function showShopDialog(shop) {
  const card = document.querySelector(`li${shop.marker.hash}`) ?? createElement("li", {}, createElement("p", {}, shop.label.cloneNode(true)));
  const buttons = shops
    .filter((other) => other !== shop && other.x === shop.x && other.y === shop.y)
    .map((other) => {
      const onclick = (event) => {
        event.stopPropagation();
        showShopDialog(other);
      };
      return createElement("button", { onclick }, other.label.textContent);
    });
  const otherShops = buttons.length ? [createElement("div", { className: "other-shops" }, "Also here:", ...buttons)] : [];
  showCardDialog(card, createElement("span", {}, shop.marker.title), ...otherShops);
}

map.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || event.target.closest(CONTROL_SELECTOR)) return;
  if (event.isPrimary) pointers.clear();
  pointers.set(event.pointerId, toMapPoint(event));
  gesture = { point: toMapPoint(event), target: document.elementFromPoint(event.clientX, event.clientY), isTap: pointers.size === 1 };
});
for (const eventType of ["pointerup", "pointercancel"]) addEventListener(eventType, (event) => pointers.delete(event.pointerId));
addEventListener("pointermove", (event) => {
  if (!pointers.has(event.pointerId)) return;
  gesture.isTap &&= computeDistance(gesture.point, toMapPoint(event)) <= MAX_TAP_MOVEMENT;
  if (gesture.isTap) return;
  const before = measurePointers();
  pointers.set(event.pointerId, toMapPoint(event));
  const after = measurePointers();
  panView(before.x - after.x, before.y - after.y);
  zoomView(before.spread && after.spread ? after.spread / before.spread : 1, after);
});
// One finger scrolls the page until the map is zoomed. Two fingers always pinch.
map.addEventListener("touchmove", (event) => event.touches.length > 1 && event.cancelable && event.preventDefault(), { passive: false });

map.addEventListener("wheel", (event) => {
  if (event.deltaY >= 0 && view.zoom <= 1 && !event.ctrlKey) return; // the whole map is visible, so the page scrolls
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode ? WHEEL_LINE_HEIGHT : 1) * (event.ctrlKey ? PINCH_WHEEL_FACTOR : 1);
  zoomView(2 ** clamp(-pixels / WHEEL_PIXELS_PER_DOUBLING, -2, 2), toMapPoint(event));
}, { passive: false });

map.addEventListener("dblclick", (event) => {
  if (!event.target.closest(CONTROL_SELECTOR) && !dialog.open) zoomView(2, toMapPoint(event));
});

map.addEventListener("click", (event) => {
  if (event.target.closest(CONTROL_SELECTOR)) return;
  event.preventDefault();
  const isKeyboardClick = event.detail === 0;
  const shop = isKeyboardClick
    ? shops.find(({ marker }) => marker.contains(event.target))
    : gesture?.isTap && findTappedShop(gesture.point, gesture.target);
  if (shop) showShopDialog(shop);
});

for (const link of document.querySelectorAll("a[data-shops]")) {
  link.addEventListener("click", () => selectShops(link.dataset.shops.split(" ").map((index) => shops[index])));
}
