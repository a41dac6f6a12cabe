"use strict";

const dialog = document.querySelector("dialog");

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Show the image and caption of `card` in the modal dialog, followed by `extraNodes`. */
function showCardDialog(card, ...extraNodes) {
  const nodes = [...card.querySelectorAll("img, p")].map((node) => node.cloneNode(true));
  nodes.splice(-1, 0, createElement("button", {}, "Close"));
  dialog.replaceChildren(...nodes, ...extraNodes);
  if (!dialog.open) dialog.showModal();
}

dialog.addEventListener("click", () => dialog.close());
for (const button of document.querySelectorAll(".enlarge")) {
  button.addEventListener("click", () => showCardDialog(button.parentElement));
}
