// Formats positions, alarms, digs and lanes as text.

export const KIND_LABELS = { mine: "Mine", anomaly: "Anomaly", wire: "Wire" };
export const STATUS_LABELS = {
  open: "NEW",
  acknowledged: "Acknowledged",
  marked: "Marked",
  mine: "Dug: a mine",
  false_alarm: "Dug: false alarm",
  other: "Dug: other find",
  missed: "Missed mine",
};

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE_FORMAT = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
});

export const formatTime = (seconds) => TIME_FORMAT.format(1000 * seconds);
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const formatCode = (code) => code.replaceAll("_", " ");
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatFixed = (value, digits) => (value ?? NaN).toFixed(digits).replace(/^-(?=[0.]+$)/, "");
export const formatMetres = (value, digits = 1) => `${formatFixed(value, digits)} m`;
export const formatDepth = (depthM) => `${Math.round(100 * depthM)} cm`;
export const formatArea = (m2) => `${m2 > 1e-6 && m2 < 0.1 ? "<0.1" : formatFixed(m2, 1)} m²`;
export const formatCoordinates = (point, digits) => `${formatFixed(point.latitude, digits)}, ${formatFixed(point.longitude, digits)}`;

/** Rounding never makes a probability certain. */
export const formatPercent = (fraction) => (fraction > 0.99 ? ">99%" : `${Math.round(100 * fraction)}%`);

export function formatLocation(point) {
  if (point?.latitude == null) return "no satellite fix";
  const uncertainty = point.uncertainty_m == null ? "" : ` ±\u00a0${formatFixed(point.uncertainty_m, 2)}\u00a0m`;
  return formatCoordinates(point, 7) + uncertainty;
}

export function formatSensitivity(sensitivity, depthM) {
  return formatPercent(sensitivity) + (depthM ? ` to ${formatDepth(depthM)}` : "");
}

/** From the centre of the array, facing forward. */
export function formatOffset(lane, acrossM, digits = 1) {
  const rightM = lane.toRightM(acrossM);
  const distance = formatMetres(Math.abs(rightM), digits);
  return parseFloat(distance) ? `${distance} ${rightM > 0 ? "right" : "left"}` : "centre";
}

export const formatPosition = (item) => `${formatMetres(item.along_m, 2)} along, ${formatOffset(item.lane, item.across_m, 2)}`;
export const formatAlarmName = (alarm) => `${KIND_LABELS[alarm.kind] ?? capitalize(alarm.kind)} ${alarm.id}`;

export function listEstimates(alarm) {
  const estimates = [];
  if (alarm.material && alarm.material !== "unknown") estimates.push(alarm.material);
  if (alarm.depth_m != null) estimates.push(`${formatDepth(alarm.depth_m)} deep`);
  if (alarm.bearing_deg != null) estimates.push(`${Math.round(alarm.bearing_deg)}° to the track`);
  return estimates;
}

/** An operator's action, with its time, author and note. */
export function formatAction(action, { time, by, note }) {
  return `${action}, ${formatTime(time)}${by && ` by ${by}`}${note && `: ${note}`}`;
}

export function formatDig(dig) {
  const details = [dig.found, dig.depth_m != null && `${formatDepth(dig.depth_m)} deep`].filter(Boolean);
  return formatAction(STATUS_LABELS[dig.verdict] + (details.length ? ` (${details.join(", ")})` : ""), dig);
}

export const formatLaneTitle = (lane) => lane.name || lane.id;

export function formatLaneName(lane) {
  const source = lane.source === "live" ? "" : ` (${lane.source})`;
  return `${lane.name || "Lane"}, ${DATE_FORMAT.format(1000 * lane.openedTime)}${source}`;
}

/** For example "channels 0-3, 7". */
export function formatChannels(channels) {
  const runs = [];
  for (const channel of channels) {
    if (runs.at(-1)?.[1] === channel - 1) runs.at(-1)[1] = channel;
    else runs.push([channel, channel]);
  }
  const ranges = runs.map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return `channel${channels.length > 1 ? "s" : ""} ${ranges.join(", ")}`;
}
