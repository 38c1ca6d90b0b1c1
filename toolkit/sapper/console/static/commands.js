// The operator's commands. Nothing is shown as done until the daemon has journalled and published it.

import { createRequestId, sendCommand, sendRequest } from "./connection.js";
import { $, promptDialog, setText, showNotice } from "./dom.js";
import { formatCount, formatDig } from "./format.js";

const EXPORT_TIMEOUT_MS = 300_000;
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

export const getOperatorName = () => $("operator").value.trim();

function confirmAction(question, details, answer) {
  setText("confirm-question", question);
  setText("confirm-details", details);
  setText("confirm", answer);
  return promptDialog($("confirm-dialog"));
}

/** Resolves to whether the daemon journalled it. */
async function executeCommand(lane, command, failureLabel) {
  try {
    await sendCommand(lane, { by: getOperatorName(), request_id: createRequestId(), ...command });
    return true;
  } catch (error) {
    showNotice(`${failureLabel}: ${error.message}`);
    return false;
  }
}

export async function acknowledgeAlarms(...alarms) {
  for (const alarm of alarms) {
    if (alarm?.status !== "open") continue;
    if (!(await executeCommand(alarm.lane, { type: "acknowledge", id: alarm.id }, "Not acknowledged"))) return;
  }
}

/** Alarms that arrive while the question is open are not included. */
export async function acknowledgeAllAlarms(alarms) {
  const question = `Acknowledge ${formatCount(alarms.length, "alarm")}?`;
  if (await confirmAction(question, "The interlock then lets the vehicle move.", "Acknowledge")) await acknowledgeAlarms(...alarms);
}

export function markAlarm(alarm) {
  return executeCommand(alarm.lane, { type: "acknowledge", id: alarm.id, marked: true }, "Not marked");
}

export async function withdrawDig(dig) {
  const question = `Withdraw ${dig.by ? `the report by ${dig.by}` : "this unsigned report"}?`;
  if (await confirmAction(question, formatDig(dig), "Withdraw")) {
    await executeCommand(dig.lane, { type: "withdraw_dig", dig: dig.seq }, "Not withdrawn");
  }
}

export async function selectModel(lane, offer) {
  if (await confirmAction(`Use model ${offer.model}? It raises fewer alarms.`, offer.summary, "Use this model")) {
    await executeCommand(lane, { type: "use_model", name: offer.model }, "Model not changed");
  }
}

export async function toggleOverride(lane, decision) {
  const send = (fields) => executeCommand(lane, { type: "request_override", ...fields }, "Override not changed");
  if (decision?.override_left_m != null) return send({ distance_m: 0 });
  const form = $("override-dialog").firstElementChild;
  form.reset();
  const { distance, by, note } = form.elements;
  by.value = getOperatorName();
  setText("override-cause", decision?.can_override ? decision.detail : "It does not change the present decision.");
  if (await promptDialog($("override-dialog"))) await send({ distance_m: distance.valueAsNumber, by: by.value, note: note.value });
}

export async function downloadExport(lane) {
  const file = await promptDialog($("export-dialog"));
  if (!file) return;
  const query = new URLSearchParams(new FormData($("export-dialog").firstElementChild));
  const isSingleLane = lane && query.get("scope") === "lane";
  if (isSingleLane) query.set("lane", lane.id);
  try {
    const response = await sendRequest(`download/${file}?${query}`, {}, EXPORT_TIMEOUT_MS);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: `${isSingleLane ? lane.id : "sapper"}-${file}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
    const warnings = JSON.parse(response.headers.get("sapper-warnings"));
    if (warnings.length) showNotice(warnings.join("\n"));
  } catch (error) {
    showNotice(`Not exported: ${error.message}`);
  }
}
