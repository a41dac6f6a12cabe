// The map's view, label placement and tiles. Requires report.js.
"use strict";

const TILE_SIZE = 256; // pixels
const MAX_TILE_ZOOM = 19;
const MAX_PIXELS_PER_METER = 25;
const MIN_ZOOM = 0.25;
const MAX_LABELS = 150;
const SELECTION_METERS = 80; // the minimum extent of the view around selected shops
const CONTROL_SELECTOR = "button, .attribution";
const OSM_TILE_URL = "https://tile.openstreetmap.org/{z}/{x}/{y}.png";

const map = document.querySelector(".map");
// The numeric fields of MapLayout in report_map.py.
const layout = Object.fromEntries(Object.entries(map.dataset).map(([name, value]) => [name, Number(value)]));
// `x` and `y` are fractions of the map square's side.
const shops = [...map.querySelectorAll(".markers a")].map((marker) => {
  const [x, y] = ["--x", "--y"].map((name) => Number(marker.style.getPropertyValue(name)));
  return { marker, label: marker.lastChild, labelWidth: marker.lastChild.offsetWidth, x, y, isSelected: false };
});
// (`x`, `y`) is the viewport's center, as fractions of the map square's side. `side` is that side, and
// (`left`, `top`) the square's corner in the viewport, in pixels.
const view = { x: 0.5, y: 0.5, zoom: 1, side: 0, left: 0, top: 0 };
const VIEW_BOX_SIZE = map.querySelector("svg").viewBox.baseVal.width;
const route = map.querySelector("path.route");
const routeLength = route.getTotalLength();
const routePoints = Array.from({ length: routeLength ? 200 : 0 }, (_, index) => route.getPointAtLength((index * routeLength) / 199));

const clamp = (value, min, max) => Math.max(min, Math.min(max, value));
const toPixels = ({ x, y }) => ({ x: view.left + x * view.side, y: view.top + y * view.side });

const tileLayer = map.querySelector(".tiles");
const tileUrl = tileLayer.dataset.url || OSM_TILE_URL;
const tileHost = tileUrl.split("/")[2];
const isOsmHost = /(^|\.)openstreetmap\.org$/i.test(tileHost);
// OpenStreetMap's tile usage policy requires a Referer, which only a page from a web server sends.
const canRequestTiles = !isOsmHost || location.protocol.startsWith("http");

const scaleBar = createElement("div", { className: "scale" });
const attribution = isOsmHost
  ? createElement("a", { className: "attribution", href: "https://www.openstreetmap.org/copyright" }, "© OpenStreetMap contributors")
  : createElement("span", { className: "attribution" }, `Tiles: ${tileHost}`);
const tileCheckbox = createElement("input", { type: "checkbox", autocomplete: "off", onchange: drawMap });
const createZoomButton = (text, title, onclick) => createElement("button", { title, ariaLabel: title, onclick }, text);
const zoomButtons = [
  createZoomButton("+", "Zoom in", () => zoomView(2)),
  createZoomButton("−", "Zoom out", () => zoomView(0.5)),
  createZoomButton("↺", "Show all shops", () => selectShops([])),
];
map.append(scaleBar, attribution, createElement("div", { className: "zoom" }, ...zoomButtons));
map.after(
  canRequestTiles
    ? createElement("label", { className: "tile-switch" }, tileCheckbox, `Show map tiles (loads them from ${isOsmHost ? "OpenStreetMap" : tileHost})`)
    : createElement("p", { className: "note tile-note" }, "For map tiles, open this page from a web server, or create it with --tiles URL."),
);

/** Return the map square's side in pixels at zoom 1, where all its content is visible. */
function computeBaseSide() {
  return Math.min(map.clientWidth / layout.contentWidth, map.clientHeight / layout.contentHeight);
}

function drawMap() {
  const { clientWidth: width, clientHeight: height } = map;
  if (!width) return;
  view.side = view.zoom * computeBaseSide();
  [view.left, view.top] = [width / 2 - view.x * view.side, height / 2 - view.y * view.side];
  const { left, top } = view;
  map.style.cssText = `--side:${view.side}px;--left:${left}px;--top:${top}px`;
  map.classList.toggle("zoomed", view.zoom > 1);

  // Keep the SVG at the viewport's size and move its view box, because browsers fail to render a very large SVG.
  const svg = map.querySelector("svg");
  svg.style.cssText = "inset:0;width:100%;height:100%";
  svg.setAttribute("viewBox", [-left, -top, width, height].map((pixels) => (pixels * VIEW_BOX_SIZE) / view.side).join(" "));

  // The scale bar is 1, 2 or 5 times a power of 10 meters, and at most 100 pixels long.
  const maxMeters = (100 * layout.sideMeters) / view.side;
  const magnitude = 10 ** Math.floor(Math.log10(maxMeters));
  const meters = [5, 2, 1].find((multiple) => multiple * magnitude <= maxMeters) * magnitude;
  scaleBar.textContent = meters < 1000 ? `${meters} m` : `${meters / 1000} km`;
  scaleBar.style.width = `${(meters * view.side) / layout.sideMeters}px`;
  drawTiles(left, top, width, height);
  positionLabels(width, height);
}

/**
 * Give each label the position beside its marker that collides with no marker, label or zoom button and covers the
 * fewest route points. A label with no such position is hidden at this zoom.
 */
function positionLabels(width, height) {
  const points = shops.toSorted((a, b) => b.isSelected - a.isSelected).map((shop) => ({ ...shop, ...toPixels(shop) }));
  const visiblePoints = points.filter(({ x, y }) => x > 0 && x < width && y > 0 && y < height);
  const toDotBox = ({ x, y }) => [x - 5, y - 5, x + 5, y + 5];
  // The label of a selected shop may cover the markers of other shops.
  const occupiedBoxes = [[0, 0, 60, 155], ...visiblePoints.filter((point) => point.isSelected).map(toDotBox)];
  const selectedCount = occupiedBoxes.length - 1;
  const isFree = ([x1, y1, x2, y2]) =>
    x1 > 0 && x2 < width && !occupiedBoxes.some(([boxLeft, boxTop, boxRight, boxBottom]) => x1 < boxRight && boxLeft < x2 && y1 < boxBottom && boxTop < y2);
  const routePixels = routePoints.map(({ x, y }) => [view.left + (x * view.side) / VIEW_BOX_SIZE, view.top + (y * view.side) / VIEW_BOX_SIZE]);
  const countRoutePoints = ([x1, y1, x2, y2]) => routePixels.filter(([x, y]) => x1 < x && x < x2 && y1 < y && y < y2).length;
  for (const [index, { marker, x, y, labelWidth }] of visiblePoints.entries()) {
    if (index === selectedCount) occupiedBoxes.push(...visiblePoints.slice(index).map(toDotBox));
    const offsets = [[9, -9], [-9 - labelWidth, -9], [5, 3], [-5 - labelWidth, -21], [5, -21], [-5 - labelWidth, 3]];
    const boxes = offsets.map(([dx, dy]) => [x + dx, y + dy, x + dx + labelWidth, y + dy + 18]);
    const [box] = index < MAX_LABELS ? boxes.filter(isFree).sort((a, b) => countRoutePoints(a) - countRoutePoints(b)) : [];
    marker.classList.toggle("label-hidden", !box);
    if (!box) continue;
    occupiedBoxes.push(box);
    marker.style.setProperty("--label-x", `${box[0] - x}px`);
    marker.style.setProperty("--label-y", `${box[1] - y}px`);
  }
}

/** Tiles are requested only while `tileCheckbox` is checked, because a request reveals the route's location to the server. */
function drawTiles(left, top, width, height) {
  const existingTiles = new Map([...tileLayer.children].map((tile) => [tile.getAttribute("src"), tile]));
  const worldWidth = view.side / layout.side; // pixels
  const level = clamp(Math.round(Math.log2(worldWidth / TILE_SIZE)), 0, MAX_TILE_ZOOM);
  const tileCount = 2 ** level; // along each axis
  const size = worldWidth / tileCount;
  const [worldLeft, worldTop] = [left - layout.left * worldWidth, top - layout.top * worldWidth];
  const tiles = [];
  for (let column = Math.floor(-worldLeft / size); tileCheckbox.checked && worldLeft + column * size < width; column++) {
    for (let row = Math.max(0, Math.floor(-worldTop / size)); row < tileCount && worldTop + row * size < height; row++) {
      const url = tileUrl.replace("{z}", level).replace("{x}", ((column % tileCount) + tileCount) % tileCount).replace("{y}", row);
      const tile = existingTiles.get(url) ?? createElement("img", { referrerPolicy: "origin", src: url, alt: "" });
      tile.style.cssText = `left:${worldLeft + column * size}px;top:${worldTop + row * size}px;width:${size + 0.5}px`;
      tiles.push(tile);
    }
  }
  tileLayer.replaceChildren(...tiles);
  attribution.hidden = !tileCheckbox.checked;
}

/** Multiply the zoom by `factor`. The map stays fixed at `center`, in viewport pixels. */
function zoomView(factor, center = { x: map.clientWidth / 2, y: map.clientHeight / 2 }) {
  const zoom = clamp(view.zoom * factor, MIN_ZOOM, (MAX_PIXELS_PER_METER * layout.sideMeters) / computeBaseSide());
  const shift = 1 - view.zoom / zoom;
  panView((center.x - map.clientWidth / 2) * shift, (center.y - map.clientHeight / 2) * shift);
  view.zoom = zoom;
  drawMap();
}

/** Move the viewport's center by (`dx`, `dy`) pixels, as far as some of the map square stays visible. */
function panView(dx, dy) {
  const [marginX, marginY] = [map.clientWidth, map.clientHeight].map((pixels) => (0.45 * pixels) / view.side);
  view.x = clamp(view.x + dx / view.side, -marginX, 1 + marginX);
  view.y = clamp(view.y + dy / view.side, -marginY, 1 + marginY);
}

/** Highlight `selection`, and fit the view to it. An empty selection resets the view. */
function selectShops(selection) {
  for (const shop of shops) {
    shop.isSelected = selection.includes(shop);
    shop.marker.classList.toggle("selected", shop.isSelected);
  }
  Object.assign(view, { x: 0.5, y: 0.5, zoom: 1 });
  if (selection.length) {
    const fitAxis = (axis, pixels) => {
      const values = selection.map((shop) => shop[axis]);
      const [min, max] = [Math.min(...values), Math.max(...values)];
      view[axis] = (min + max) / 2;
      return pixels / Math.max(1.6 * (max - min), SELECTION_METERS / layout.sideMeters);
    };
    view.zoom = Math.min(fitAxis("x", map.clientWidth), fitAxis("y", map.clientHeight)) / computeBaseSide();
  }
  drawMap();
}

new ResizeObserver(drawMap).observe(map);
