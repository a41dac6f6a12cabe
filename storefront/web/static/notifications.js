// Alerts stay at the top of the page while their condition holds. Results of actions appear in a toast.

import { $, cloneTemplate, createKeyedList, setText, setVisible } from "./dom.js";
import { formatCount } from "./formatting.js";
import { ConnectionError, postJson } from "./http.js";

const TOAST_DURATION_MS = 8000;
// A second click within this time is ignored, as the button may have toggled to the inverse action.
const DOUBLE_CLICK_MS = 500;

const alerts = new Map();
const renderAlerts = createKeyedList(
  $("#alerts"),
  ({ key }) => key,
  ({ key }) => {
    const element = cloneTemplate("alert");
    const [actionButton, dismissButton] = [$(".action", element), $(".dismiss", element)];
    const dismissAlert = () => {
      $("#speech-toggle").focus();
      alerts.get(key)?.onDismiss?.();
      setAlert(key, null);
    };
    dismissButton.onclick = dismissAlert;
    bindEditButton(actionButton, () => alerts.get(key).action.sendEdit().finally(dismissAlert));
    const update = ({ message, dismissible, action }) => {
      setText($("p", element), message);
      setText(actionButton, action?.label ?? "");
      setVisible(actionButton, action);
      setVisible(dismissButton, dismissible);
      element.classList.toggle("offer", Boolean(action));
    };
    return { element, update };
  },
);

/**
 * Sets or replaces the alert for `key`. A falsy `message` removes it.
 * `options` are `dismissible`, the callback `onDismiss`, and `action`, a button's `{ label, sendEdit }`.
 */
export function setAlert(key, message, options) {
  if (message) alerts.set(key, { key, message, ...options });
  else if (!alerts.delete(key)) return;
  renderAlerts([...alerts.values()]);
}

const toast = $("#toast");
let toastTimer, toastChangeId, toastError, previousFocus;

function showToast(message, { changeId, error } = {}) {
  [toastChangeId, toastError] = [changeId, error];
  if (!toast.contains(document.activeElement)) previousFocus = document.activeElement;
  setText($("p", toast), message);
  setVisible($("button", toast), changeId, previousFocus);
  toast.classList.toggle("error", Boolean(error));
  toast.hidden = false;
  $("#toast-status").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(function expireToast() {
    // On touch screens, :hover persists after a tap.
    const isHovered = matchMedia("(hover)").matches && toast.matches(":hover");
    if (isHovered || toast.matches(":focus-within")) toastTimer = setTimeout(expireToast, 1000);
    else hideToast();
  }, TOAST_DURATION_MS);
}

function hideToast() {
  setVisible(toast, false, previousFocus);
  $("#toast-status").textContent = "";
}

export const reportError = (error) => showToast(error.message, { error });

/** Shows the server's response to a database edit. */
export function reportEditResult({ message, change_id: changeId, warning, restorable_crops: crops }) {
  showToast(message, { changeId });
  setAlert("edit-warning", warning, { dismissible: true });
  const offer = crops && `${crops.brand} had ${formatCount(crops.count, "crop")} before it was removed.`;
  const sendEdit = () => postJson("brands/restore-crops", { name: crops.brand });
  setAlert("restorable-crops", offer, { dismissible: true, action: { label: "Restore crops", sendEdit } });
}

/**
 * Calls `sendEdit()` on each click and reports its result. While the request is pending, the button is
 * `aria-disabled` rather than `disabled`, so that it keeps the focus.
 */
export function bindEditButton(button, sendEdit) {
  let lastClickTime = -Infinity;
  button.onclick = async (event) => {
    const isDoubleClick = event.detail > 1 && event.timeStamp - lastClickTime < DOUBLE_CLICK_MS;
    if (button.ariaDisabled === "true" || isDoubleClick) return;
    [button.ariaDisabled, lastClickTime] = ["true", event.timeStamp];
    await sendEdit().then(reportEditResult, reportError);
    button.ariaDisabled = null;
  };
}

export const undoChange = (changeId, serverId) =>
  postJson("undo", { change_id: changeId, server_id: serverId });

let lastChange, currentServerId;
bindEditButton($("button", toast), () => undoChange(toastChangeId, currentServerId));
bindEditButton($("#last-change button"), () => undoChange(lastChange?.change_id, currentServerId));

/** Updates the database alert and the last change, and hides a toast that `state` makes obsolete. */
export function renderNotifications(state, hasRestarted) {
  if (toastError instanceof ConnectionError || (hasRestarted && toastChangeId)) {
    toastError = toastChangeId = undefined;
    hideToast();
  }
  setAlert("database", state.database.error);
  [lastChange, currentServerId] = [state.last_change, state.server_id];
  setVisible($("#last-change"), lastChange, $('[role="tab"][aria-selected="true"]'));
  setText($("#last-change p"), lastChange?.message ?? "");
}
