// The two rows under the banner: the radar's readings, and the interlock's decision.

import { $, setProperties, setText } from "./dom.js";
import { formatArea, formatCoordinates, formatFixed, formatMetres, formatSensitivity } from "./format.js";
import { isPositionKnown } from "./status.js";

const UNKNOWN = "–";

export function renderReadings(health, viewedLane) {
  const current = isPositionKnown(health) ? health : {};
  const { speed_kmh: speedKmh, along_m: alongM, channels, position, motion } = current;
  setText("speed", motion === "standing" ? "Standing" : speedKmh == null ? UNKNOWN : `${formatFixed(speedKmh, 1)} km/h`);
  setText("along", alongM == null ? UNKNOWN : formatMetres(alongM));
  const examinedCount = channels?.filter(([state]) => state === "examined").length;
  setText("examined-channels", channels ? `${examinedCount} of ${channels.length}` : UNKNOWN);
  setText("sensitivity", formatLowestSensitivity(current));
  setText("position", position ? formatCoordinates(position, 6) : channels ? "no fix" : UNKNOWN);
  setText("unexamined", viewedLane ? formatArea(viewedLane.areaM2.not_examined) : UNKNOWN);
}

function formatLowestSensitivity({ sensitivity = [], depth_m: depthsM = [] }) {
  const findMinimum = (values) => Math.min(...values.filter((value) => value != null));
  const [lowest, depthM] = [sensitivity, depthsM].map(findMinimum);
  return isFinite(lowest) ? formatSensitivity(lowest, isFinite(depthM) ? depthM : null) : UNKNOWN;
}

/** The decision is the server's, from the function that `sapper interlock` uses. */
export function renderInterlock({ interlock, faults }, latestLane) {
  const decision = interlock ?? { go: false, reason: "no_link", detail: faults[0] };
  setProperties($("vehicle").dataset, { reason: decision.reason, go: `${decision.go}` });
  setText("interlock-verdict", decision.go ? "GO" : "STOP");
  setText("interlock-detail", decision.detail);
  const limitKmh = decision.safe_speed_kmh;
  setText("speed-limit", limitKmh == null ? UNKNOWN : `${formatFixed(Math.floor(10 * limitKmh) / 10, 1)} km/h`);
  const leftM = decision.override_left_m;
  const textContent = leftM == null ? "Override" : `End override (${formatMetres(leftM)})`;
  // It does not follow the decision, so that it never appears or disappears under a finger.
  setProperties($("override"), { hidden: latestLane?.source !== "live" || Boolean(latestLane.endReason), textContent });
}
