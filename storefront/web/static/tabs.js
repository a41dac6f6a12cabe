// Switches tabs by click or arrow key. The selection persists across reloads.

import { $, createStorageItem } from "./dom.js";

const tabs = [...document.querySelectorAll('[role="tab"]')];
const storedTabId = createStorageItem("sessionStorage", "tab");

function selectTab(selectedTab) {
  for (const tab of tabs) {
    tab.ariaSelected = tab === selectedTab;
    tab.tabIndex = tab === selectedTab ? 0 : -1;
    $(`#${tab.getAttribute("aria-controls")}`).hidden = tab !== selectedTab;
  }
  storedTabId.set(selectedTab.id);
}

tabs.forEach((tab, index) => {
  tab.onclick = () => selectTab(tab);
  tab.onkeydown = ({ key }) => {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!offset) return;
    const nextTab = tabs.at((index + offset) % tabs.length);
    selectTab(nextTab);
    nextTab.focus();
  };
});
selectTab(tabs.find((tab) => tab.id === storedTabId.get()) ?? tabs[0]);
