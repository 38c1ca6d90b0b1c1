// DOM helpers. Text from users is only ever inserted as text.

const NOTICE_DURATION_MS = 12_000;

export const $ = (id) => document.getElementById(id);

export function createElement(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** Assigns only the values that differ, since even an equal value can force a layout. */
export function setProperties(target, values) {
  for (const [name, value] of Object.entries(values)) {
    if (target[name] !== value) target[name] = value;
  }
}

export const setText = (id, textContent) => setProperties($(id), { textContent });

export function setIcon(id, name) {
  if ($(id).getAttribute("href") !== `#i-${name}`) $(id).setAttribute("href", `#i-${name}`);
}

// A browser that refuses storage must still show alarms.
export function readPreference(name) {
  try {
    return localStorage.getItem(`sapper.${name}`);
  } catch {
    return null;
  }
}

export function writePreference(name, value) {
  try {
    localStorage.setItem(`sapper.${name}`, value);
  } catch {}
}

let noticeTimer;

export function showNotice(text) {
  const hide = () => ($("notice").hidden = true);
  setProperties($("notice"), { textContent: text, hidden: false, onclick: hide });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(hide, NOTICE_DURATION_MS);
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close("");
}

/** Dialogs are not modal, so that an alarm can be acknowledged while one is open. */
export function openDialog(dialog) {
  closeDialogs();
  dialog.returnValue = "";
  dialog.show();
}

/** Resolves to the value of the button that closed `dialog`, or "" if it was cancelled. */
export function promptDialog(dialog) {
  dialog.onclose?.(); // cancels an earlier prompt
  openDialog(dialog);
  return new Promise((resolve) => {
    dialog.onclose = (event) => {
      if (event && dialog.open) return; // the earlier prompt's close event
      dialog.onclose = null;
      resolve(event ? dialog.returnValue : "");
    };
  });
}
