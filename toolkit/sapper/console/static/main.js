// Connects the store to the page's components, and binds each control and key to its action.

import { Banner } from "./banner.js";
import { BScan } from "./bscan.js";
import { invalidatePalette } from "./canvas.js";
import * as commands from "./commands.js";
import { Connection, sendRequest } from "./connection.js";
import { Detail, isOfferOpen } from "./detail.js";
import { DigForm } from "./dig-form.js";
import { $, closeDialogs, openDialog, readPreference, setProperties, setText, showNotice, writePreference } from "./dom.js";
import { formatCount } from "./format.js";
import { Imagery } from "./imagery.js";
import { AlarmList } from "./list.js";
import { Overview } from "./overview.js";
import { Plan } from "./plan.js";
import { renderInterlock, renderReadings } from "./readings.js";
import { Sound } from "./sound.js";
import { isPositionKnown } from "./status.js";
import { Store, parsePatch } from "./store.js";
import { View } from "./view.js";

const TEXT_INTERVAL_MS = 125; // numbers that change faster cannot be read
const OVERVIEW_INTERVAL_MS = 250;

const store = new Store();
const view = new View(store, () => {
  renderText();
  redrawAll();
});
const sound = new Sound();
const banner = new Banner(sound);
const list = new AlarmList(store, view);
const detail = new Detail();
const digForm = new DigForm(view);
const plan = new Plan(view, redrawAll, handlePlanTap);
const overview = new Overview(view, redrawAll);
const scan = new BScan(view, redrawAll);
const connection = new Connection((...update) => store.applyUpdate(...update), handleUpdate);

let textTime = 0;
let overviewTime = 0;
let frameRequest = null;
let renderedState = "";
let drawnKey = "";

function handleUpdate(update) {
  const { health } = connection;
  if (view.isFollowing && store.latestLane && !view.draftPoint) view.setLane(store.latestLane);
  const hasChangedItems = Boolean(update.lanes || update.alarms || update.digs || update.logs);
  if (hasChangedItems) {
    list.renderChanges();
    digForm.renderEarlierDigs();
    const { selection } = view;
    if (selection?.successorId != null) view.selection = selection.lane.alarms.get(selection.successorId) ?? null;
    if (selection?.isWithdrawn) view.selection = null;
  }
  // A hidden tab's timers are throttled and its messages are not: an alarm must sound there too.
  if (hasChangedItems || health.state !== renderedState || performance.now() - textTime > TEXT_INTERVAL_MS) {
    renderText(hasChangedItems && store.changedItems.has(view.selection));
  }
  if (hasChangedItems || update.blocks) overviewTime = 0;
  const key = `${health.along_m} ${health.provisional}`;
  if (hasChangedItems || update.blocks || update.rows || key !== drawnKey) requestFrame();
  drawnKey = key;
}

async function handlePlanTap(point, gapPoint) {
  if ($("dig-dialog").open) return digForm.setPosition(point);
  if (!gapPoint) return;
  const { lane, ...position } = gapPoint;
  try {
    const response = await sendRequest(`ground/${lane.id}?${new URLSearchParams(position)}`);
    view.selectItem({ ...(await response.json()), itemType: "ground", lane });
  } catch (error) {
    showNotice(`No details of this ground: ${error.message}`);
  }
}

function renderText(hasSelectionChanged = false) {
  const { health } = connection;
  const { lane } = view;
  textTime = performance.now();
  if (health.state !== renderedState) redrawAll();
  renderedState = health.state;
  list.renderSelection();
  detail.render(view.selection, hasSelectionChanged, health);
  scan.renderChannels(health);
  renderReadings(health, lane);
  renderInterlock(health, store.latestLane);
  renderControls(lane, health);
  // Last, so that an exception above lets the banner's watchdog expire.
  banner.render(health, store);
}

function renderControls(lane, health) {
  setText("plan-title", lane === store.latestLane ? "Plan" : `Earlier ${lane.source === "live" ? "lane" : lane.source}`);
  setProperties($("follow"), { hidden: view.isFollowing });
  const notice = lane?.isIncomplete ? "INCOMPLETE" : lane && isOfferOpen(lane, health.model) ? "Model offered" : "";
  const textContent = notice || (lane?.log.faultCount ? formatCount(lane.log.faultCount, "fault") : "Record");
  setProperties($("lane-record"), { disabled: !lane, textContent, className: notice ? "attention" : "" });
  const openCount = store.openAlarms.size;
  setProperties($("acknowledge-all"), { hidden: openCount < 2, textContent: `Acknowledge ${openCount}` });
  setText("acknowledge-by", store.canCommand ? commands.getOperatorName() && `as ${commands.getOperatorName()}` : "watch only");
  setText("operator-label", store.canCommand ? "Operator" : "Watch only");
  const commandControls = document.querySelectorAll(":is(#banner, #vehicle, #detail, #list-panel > .bar) .command");
  for (const control of commandControls) setProperties(control, { disabled: !store.canCommand });
}

function redrawAll() {
  overviewTime = 0;
  requestFrame();
}

function requestFrame() {
  frameRequest ??= requestAnimationFrame((time) => {
    frameRequest = null;
    const { health } = connection;
    const isOpenLane = health.lane === view.lane?.id;
    view.provisionalPatches = (isOpenLane && health.provisional?.map(parsePatch)) || [];
    if (view.animate(isOpenLane && isPositionKnown(health) ? health.along_m : null, time)) requestFrame();
    plan.draw();
    scan.draw();
    if (overviewTime && time - overviewTime < OVERVIEW_INTERVAL_MS) return;
    overviewTime = time;
    overview.draw();
  });
}

function applyTheme(theme) {
  document.documentElement.dataset.theme = theme;
  invalidatePalette();
  redrawAll();
}

function toggleTheme() {
  const theme = document.documentElement.dataset.theme === "night" ? "day" : "night";
  writePreference("theme", theme);
  applyTheme(theme);
}

const selectLeadingAlarm = () => store.leadingAlarm && view.selectItem(store.leadingAlarm);

// By element id: the action, and then its keys.
const CONTROLS = {
  acknowledge: [() => commands.acknowledgeAlarms(banner.targetAlarm), "a"],
  "acknowledge-all": [() => commands.acknowledgeAllAlarms([...store.openAlarms])],
  summary: [selectLeadingAlarm],
  secondary: [selectLeadingAlarm],
  "detail-acknowledge": [() => commands.acknowledgeAlarms(view.selection)],
  "detail-mark": [() => commands.markAlarm(view.selection)],
  "detail-dig": [() => digForm.openForAlarm(view.selection), "d"],
  "detail-close": [() => view.selectItem(null), "escape"],
  missed: [() => digForm.openForMissedMine(view.lane), "m"],
  override: [() => commands.toggleOverride(store.latestLane, connection.health.interlock)],
  "lane-record": [() => view.selectItem(view.lane), "l"],
  silence: [() => banner.silenceFault(), "s"],
  follow: [() => view.followArray(), "f"],
  "zoom-in": [() => view.zoomBy(1), "+", "="],
  "zoom-out": [() => view.zoomBy(-1), "-"],
  "channel-up": [() => view.stepChannel(-1), "["],
  "channel-down": [() => view.stepChannel(1), "]"],
  raw: [() => view.update({ traceKind: "raw" })],
  preprocessed: [() => view.update({ traceKind: "preprocessed" })],
  export: [() => commands.downloadExport(view.lane), "e"],
  help: [() => openDialog($("help-dialog")), "?"],
  theme: [toggleTheme, "t"],
};

const KEY_ACTIONS = new Map(Object.entries({
  arrowdown: () => list.moveSelection(1),
  arrowup: () => list.moveSelection(-1),
  arrowleft: () => view.panBy(-view.spanM / 4),
  arrowright: () => view.panBy(view.spanM / 4),
  r: () => view.update({ traceKind: view.traceKind === "raw" ? "preprocessed" : "raw" }),
}));

for (const [id, [action, ...keys]] of Object.entries(CONTROLS)) {
  $(id).onclick = action;
  for (const key of keys) KEY_ACTIONS.set(key, () => $(id).disabled || action());
}
for (const button of document.querySelectorAll("[data-play]")) button.onclick = () => sound.play(button.dataset.play);
for (const button of document.querySelectorAll("[data-close]")) button.onclick = closeDialogs;

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  const isDialogOpen = document.querySelector("dialog[open]");
  if (key === "escape" && isDialogOpen) return closeDialogs();
  if (event.ctrlKey || event.metaKey || event.altKey || !KEY_ACTIONS.has(key)) return;
  if (event.target.matches("input:not([type=radio])") || (isDialogOpen && key !== "a" && key !== "s")) return;
  if (event.target === $("lanes") && key.startsWith("arrow")) return;
  event.preventDefault();
  // A key that is held down must not acknowledge alarms as they arrive.
  if (!event.repeat || key.startsWith("arrow")) KEY_ACTIONS.get(key)();
});

function handleVisibilityChange() {
  renderText();
  if (!document.hidden) navigator.wakeLock?.request("screen").catch(() => {});
}

$("operator").value = readPreference("operator-name") ?? "";
$("operator").oninput = () => writePreference("operator-name", $("operator").value);
$("operator").onchange = () => $("operator").blur(); // returns the keys to their actions
Imagery.onTileLoaded = redrawAll;
applyTheme(readPreference("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "night" : "day"));
document.addEventListener("visibilitychange", handleVisibilityChange);
handleVisibilityChange();
setInterval(() => performance.now() - textTime > TEXT_INTERVAL_MS && renderText(), TEXT_INTERVAL_MS / 2);
