// The panel for the selection: an alarm, a missed mine, a patch of ground, or a lane's record.

import { selectModel, withdrawDig } from "./commands.js";
import { sendRequest } from "./connection.js";
import { $, createElement, setProperties, setText } from "./dom.js";
import {
  STATUS_LABELS, capitalize, formatAction, formatAlarmName, formatArea, formatChannels, formatCode, formatDig, formatFixed,
  formatLaneName, formatLocation, formatMetres, formatOffset, formatPercent, formatPosition, formatSensitivity, formatTime, listEstimates,
} from "./format.js";

const DETECTOR_LABELS = { hmm: "HMM" };

// Each returns the panel's `title`, `subtitle`, `facts`, `scores` and `entries` for one item type.
const DESCRIBERS = { alarm: describeAlarm, missed: describeMissedMine, ground: describeGround, lane: describeLane };

export class Detail {
  #item = null;
  #model = null;
  #evidenceKey = "";

  render(item, hasChanged, health) {
    setProperties($("detail"), { hidden: !item });
    $("detail").parentElement.classList.toggle("detailed", Boolean(item));
    const isOtherItem = item !== this.#item;
    this.#item = item;
    if (!item) {
      this.#evidenceKey = "";
      return;
    }
    if (isOtherItem) $("evidence").replaceChildren();
    if (isOtherItem || hasChanged || health.model !== this.#model) renderDescription(item, health.model);
    this.#model = health.model;
    // Requested again when the daemon returns, or has revised the alarm.
    const evidenceKey = `${item.lane.id} ${item.id} ${item.revision} ${health.isLinked}`;
    if (item.itemType === "alarm" && (isOtherItem || evidenceKey !== this.#evidenceKey)) this.#loadEvidence(item, evidenceKey);
  }

  async #loadEvidence(alarm, evidenceKey) {
    this.#evidenceKey = evidenceKey;
    let nodes;
    try {
      const { along, across } = await (await sendRequest(`evidence/${alarm.lane.id}/${alarm.id}`)).json();
      nodes = [along, across].map((svg) => new DOMParser().parseFromString(svg, "image/svg+xml").documentElement);
    } catch (error) {
      if ($("evidence").querySelector("svg")) return;
      nodes = [`No radar picture: ${error.message}`];
    }
    if (this.#evidenceKey === evidenceKey && this.#item === alarm) $("evidence").replaceChildren(...nodes);
  }
}

function renderDescription(item, model) {
  const { title, subtitle, facts, scores = [], entries = [] } = DESCRIBERS[item.itemType](item, model);
  const isAlarm = item.itemType === "alarm";
  setText("detail-title", title);
  setText("detail-subtitle", subtitle);
  setProperties($("detail-acknowledge"), { hidden: item.status !== "open" });
  setProperties($("detail-mark"), { hidden: item.status !== "open" && item.status !== "acknowledged" });
  setProperties($("detail-dig"), { hidden: !isAlarm });
  setProperties($("evidence"), { hidden: !isAlarm });
  renderDefinitions($("facts"), facts);
  renderDefinitions($("scores"), scores);
  $("record").replaceChildren(...entries);
}

function renderDefinitions(list, rows) {
  const createRow = ([term, value]) => createElement("div", "", createElement("dt", "", term), createElement("dd", "", value));
  list.replaceChildren(...rows.filter(Boolean).map(createRow));
}

function createEntry(text, smallText, buttonLabel, onclick) {
  const entry = createElement("li", "", createElement("span", "", text, createElement("small", "", smallText || "")));
  if (buttonLabel) entry.append(Object.assign(createElement("button", "command", buttonLabel), { onclick }));
  return entry;
}

function createDigEntry(dig) {
  const learning = dig.learning && `Learning ${dig.learning.outcome}: ${dig.learning.reason}`;
  return createEntry(formatDig(dig), learning, "Withdraw", () => withdrawDig(dig));
}

function describeAlarm(alarm) {
  const { lane, ends_m: endsM } = alarm;
  const formatEnd = (index) => `${formatMetres(endsM[index])}, ${formatOffset(lane, endsM[index + 1])}`;
  const estimates = listEstimates(alarm).join(", ");
  return {
    title: formatAlarmName(alarm),
    subtitle: formatPosition(alarm),
    facts: [
      alarm.isDisputed && ["Disputed", "the reports disagree"],
      ["Confidence", formatPercent(alarm.confidence) + (alarm.settled ? "" : ", may be revised")],
      alarm.lookalike && ["Look-alike", "resembles a dug false alarm"],
      estimates && ["Estimate", estimates],
      endsM && ["From", formatEnd(0)],
      endsM && ["To", formatEnd(2)],
      ["Position", formatLocation(alarm)],
      ["Raised", `${formatTime(alarm.raisedTime)}, at ${formatMetres(alarm.raised_at_m)}`],
    ],
    scores: Object.entries(alarm.scores).map(([name, score]) => [
      DETECTOR_LABELS[name] ?? capitalize(name), score > lane.rejectedScore ? formatFixed(score, 1) : "rejected",
    ]),
    entries: [
      ...lane.listDigs(alarm).map(createDigEntry),
      ...alarm.acknowledgements.map((event) => createEntry(formatAction(event.marked ? "Marked" : "Acknowledged", event))),
    ],
  };
}

function describeMissedMine(dig) {
  return { title: STATUS_LABELS.missed, subtitle: formatPosition(dig), facts: [["Position", formatLocation(dig)]], entries: [createDigEntry(dig)] };
}

function describeGround(patch) {
  const { lane, from_m: fromM, to_m: toM, sensitivity } = patch;
  const edges = [patch.low_m, patch.high_m].sort((a, b) => lane.toRightM(a) - lane.toRightM(b)).map((m) => formatOffset(lane, m, 2));
  return {
    title: `${capitalize(formatCode(patch.state))}: ${formatCode(patch.reason)}`,
    subtitle: formatArea(patch.area_m2),
    facts: [
      ["Cause", patch.advice],
      ["Along", `${formatMetres(fromM, 2)} to ${formatMetres(toM, 2)}`],
      ["Across", edges.join(" to ") + (patch.channels.length ? ` (${formatChannels(patch.channels.toSorted((a, b) => a - b))})` : "")],
      sensitivity != null && ["Sensitivity", formatSensitivity(sensitivity, patch.depth_m)],
      ["Start", formatLocation(patch.ends[0])],
      ["End", formatLocation(patch.ends[1])],
    ],
  };
}

function describeLane(lane, model) {
  const { faults, faultCount, overrides, offer } = lane.log;
  const createFaultEntry = (fault) => {
    const extent = [fault.from_m, fault.to_m].filter((m) => m != null).map((m) => formatMetres(m)).join(" to ");
    const facts = [fault.start_time && formatTime(fault.start_time), extent, fault.blocking && "ground not examined"];
    return createEntry(`Fault ${formatCode(fault.code)}: ${fault.text}`, facts.filter(Boolean).join(" · "));
  };
  const describeOverride = ({ distance_m: distanceM, from_m: fromM }) =>
    distanceM ? `Interlock overridden for ${formatMetres(distanceM)} from ${formatMetres(fromM)}` : "Override ended";
  return {
    title: "Lane record",
    subtitle: formatLaneName(lane),
    facts: [["Area", Object.entries(lane.areaM2).map(([state, m2]) => `${formatArea(m2)} ${formatCode(state)}`).join(", ")]],
    entries: [
      ...lane.warnings.map((warning) => createEntry(warning)),
      isOfferOpen(lane, model) && createEntry(`Model ${offer.model} is offered`, offer.summary, "Use it", () => selectModel(lane, offer)),
      ...overrides.map((override) => createEntry(formatAction(describeOverride(override), override))),
      ...faults.toReversed().map(createFaultEntry),
      faultCount > faults.length && createEntry(`The report lists ${faultCount - faults.length} earlier faults.`),
    ].filter(Boolean),
  };
}

export const isOfferOpen = (lane, model) => Boolean(lane.log.offer) && lane.log.offer.model !== model;
