// DOM and browser primitives. User input is set only through textContent and attributes, never as HTML.

export const $ = (selector, root = document) => root.querySelector(selector);
export const cloneTemplate = (id) => $(`template#${id}`).content.firstElementChild.cloneNode(true);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Sets `textContent` only if it differs, because screen readers announce every write. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setAttribute(element, name, value) {
  if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
}

/** Sets the visible `label`, and an accessible name that adds `subject` to distinguish similar buttons. */
export function setButtonLabel(button, label, subject) {
  setText(button, label);
  setAttribute(button, "aria-label", `${label}: ${subject}`);
}

/** Shows or hides `element`. If it is hidden while it contains the focus, `focusFallback` is focused. */
export function setVisible(element, isVisible, focusFallback) {
  if (!isVisible && element.contains(document.activeElement)) focusFallback?.focus({ preventScroll: true });
  if (element.hidden === Boolean(isVisible)) element.hidden = !isVisible;
}

/**
 * Returns a function that reconciles the children of `list` with an array, and returns the views by key.
 * `createView(item)` returns `{ element, update(item) }`. A view is reused while an item has its key,
 * which preserves its focus and expanded state.
 */
export function createKeyedList(list, getKey, createView) {
  const views = new Map();
  return (items) => {
    const keys = new Set(items.map(getKey));
    for (const [key, { element }] of views) {
      if (keys.has(key)) continue;
      if (element.contains(document.activeElement)) list.focus({ preventScroll: true });
      element.remove();
      views.delete(key);
    }
    items.forEach((item, index) => {
      if (!views.has(getKey(item))) views.set(getKey(item), createView(item));
      const { element, update } = views.get(getKey(item));
      update(item);
      if (list.children[index] === element) return;
      const focusedElement = document.activeElement;
      list.insertBefore(element, list.children[index] ?? null);
      if (element.contains(focusedElement)) focusedElement.focus({ preventScroll: true });
    });
    return views;
  };
}

/**
 * Returns `{ get(), set(value) }` for `key` in "localStorage" or "sessionStorage".
 * Both return null if the browser denies access to the storage.
 */
export function createStorageItem(storageName, key) {
  const withStorage = (operation) => {
    try {
      return operation(window[storageName]);
    } catch {
      return null;
    }
  };
  return {
    get: () => withStorage((storage) => storage.getItem(key)),
    set: (value) => withStorage((storage) => storage.setItem(key, value)),
  };
}
