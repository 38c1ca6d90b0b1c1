// Computes the banner's text from the daemon's health and the leading alarm. No clock, no DOM.

import {
  formatAlarmName, formatChannels, formatCode, formatCount, formatLaneTitle, formatMetres, formatOffset, formatPercent, listEstimates,
} from "./format.js";

const GAP_NOTICE_MS = 3000;
const POSITION_LAG_MS = 400;
const END_HEADLINES = {
  finished: "The lane has ended",
  quiet: "The radar went quiet",
  displaced: "The lane was displaced",
  shutdown: "The daemon was stopped",
};
const SOURCE_LABELS = { replay: "REPLAY · a recording, not the ground ahead", simulation: "SIMULATION · not real ground" };

/** Whether the heartbeat's position is current. A stalled process or a quiet radar leaves a stale one. */
export const isPositionKnown = (health) => health.along_m != null && (health.state !== "fault" || health.isTracking);

/**
 * `state` is fault, alarm, degraded or detecting, in that order of precedence. The state that it
 * displaces is in `secondary`. `faultKey` identifies a fault that sounds until it is silenced.
 */
export function computeStatus(health, latestLane, alarm, now) {
  const radar = computeRadarStatus(health, latestLane, now);
  if (!alarm) return radar;
  const status = computeAlarmStatus(health, alarm, now);
  if (radar.state === "fault") {
    return { ...radar, secondary: { state: "alarm", text: `ALARM · ${status.headline} · ${status.subline}` } };
  }
  const secondary = { state: "degraded", text: `DEGRADED · ${radar.headline} · ${radar.subline}` };
  return radar.state === "degraded" ? { ...status, secondary } : status;
}

/** The strip above the banner. A live lane's alarm is never shown under a simulation's label. */
export function computeSourceLabel(health, latestLane, alarm) {
  const source = health.source ?? latestLane?.source;
  if (!SOURCE_LABELS[source]) return { kind: "", text: "" };
  if (alarm?.lane.source !== "live") return { kind: source, text: SOURCE_LABELS[source] };
  return { kind: "live", text: `REAL ALARM · from live lane ${formatLaneTitle(alarm.lane)}, before this ${source}` };
}

function computeRadarStatus(health, latestLane, now) {
  const noData = { state: "fault", word: "NO DATA" };
  const faults = health.faults.join("; ");
  if (health.state === "idle") {
    // A lane that its sender finished is not a fault, although no ground is being examined.
    const faultKey = latestLane && latestLane.endReason !== "finished" ? "idle" : undefined;
    const headline = END_HEADLINES[latestLane?.endReason] ?? "Waiting for the radar";
    return { ...noData, headline, subline: ["No ground is being examined", faults].filter(Boolean).join(" · "), faultKey };
  }
  if (health.state !== "detecting" && health.state !== "degraded") {
    const headline = health.isLinked ? "Not examining" : "Link lost";
    return { ...noData, headline, subline: faults, faultKey: health.isLinked ? "daemon" : "link" };
  }
  const degraded = { state: "degraded", word: "DEGRADED" };
  if (!health.calibrated) {
    return { ...degraded, headline: "Calibrating", subline: "Alarms on the first 3 m come late. Drive them on ground that is known" };
  }
  const prefix = health.motion === "standing" ? "Standing · " : "";
  const problems = [...listChannelProblems(health), ...health.faults.map((text) => ({ text }))];
  if (!problems.length && now - (latestLane?.lastGapTime ?? -Infinity) < GAP_NOTICE_MS) {
    problems.push({ text: "some of the ground just passed was not examined" });
  }
  if (problems.length || health.state === "degraded") {
    const [first, ...others] = problems;
    const subline = [first?.advice, ...others.map(({ text }) => text)].filter(Boolean).join(" · ");
    return { ...degraded, headline: prefix + (first?.text ?? ""), subline: subline || "Detection continues" };
  }
  const headline = `${prefix}${formatCount(health.channels.length, "channel")} examining`;
  return { state: "detecting", word: "DETECTING", headline, subline: "No unacknowledged alarm" };
}

function listChannelProblems({ channels, advice }) {
  return ["not_examined", "degraded"].flatMap((state) => {
    const affected = [...channels.keys()].filter((channel) => channels[channel][0] === state);
    return [...Map.groupBy(affected, (channel) => channels[channel][1])].map(([reason, group]) => {
      const subject = group.length === channels.length ? "all channels" : formatChannels(group);
      return { text: `${subject}: ${formatCode(reason)}${state === "degraded" ? "" : ", not examined"}`, advice: advice[reason] };
    });
  });
}

function computeAlarmStatus(health, alarm, now) {
  const facts = [formatAlarmName(alarm), ...listEstimates(alarm), `confidence ${formatPercent(alarm.confidence)}`];
  if (alarm.lookalike) facts.push("resembles a dug false alarm");
  const offset = formatOffset(alarm.lane, alarm.across_m);
  if (health.lane === alarm.lane.id && isPositionKnown(health)) {
    return { state: "alarm", word: "ALARM", headline: `${formatDistanceFromArray(health, alarm, now)}, ${offset}`, subline: facts.join(", ") };
  }
  const laneLabel = `${health.lane && health.lane !== alarm.lane.id ? "earlier " : ""}lane ${formatLaneTitle(alarm.lane)}`;
  const headline = `At ${formatMetres(alarm.along_m)} along, ${offset}`;
  return { state: "alarm", word: "ALARM", headline, subline: `In ${laneLabel} · ${facts.join(", ")}` };
}

function formatDistanceFromArray(health, alarm, now) {
  // An alarm can arrive before the heartbeat of the position at which it was raised.
  const isPositionStale = now - alarm.arrivalTime < POSITION_LAG_MS && (alarm.raised_at_m - health.along_m) * (alarm.raised_at_m - alarm.along_m) > 0;
  const behindM = (isPositionStale ? alarm.raised_at_m : health.along_m) - alarm.along_m;
  return `${formatMetres(Math.abs(behindM))} ${behindM < 0 ? "ahead of" : "behind"} the array`;
}
