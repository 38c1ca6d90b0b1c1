// The form for a dig or a missed mine. It stays open until the daemon has journalled the report.

import { getOperatorName } from "./commands.js";
import { createRequestId, sendCommand } from "./connection.js";
import { $, createElement, openDialog, setProperties, setText } from "./dom.js";
import { formatAlarmName, formatDig, formatFixed, formatLaneName, formatMetres, formatPosition } from "./format.js";

const HTTP_CONFLICT = 409;
const POSITION_MARGIN_M = 1; // as the daemon allows

export class DigForm {
  #dialog = $("dig-dialog");
  #form = this.#dialog.firstElementChild;
  #fields = this.#form.elements;
  #lane = null;
  #alarm = null; // null for a missed mine
  #requestId = "";
  #hasConflict = false;
  #shownDigSeq = 0;

  constructor(view) {
    this.view = view;
    this.#form.oninput = () => this.#handleEdit();
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    this.#dialog.onclose = () => this.#updateMarker();
  }

  openForAlarm(alarm) {
    if (alarm?.itemType === "alarm") this.#open(alarm.lane, alarm, `What was under ${formatAlarmName(alarm).toLowerCase()}?`);
  }

  openForMissedMine(lane) {
    if (!lane) return;
    this.#open(lane, null, "A mine with no alarm");
    if (this.view.tappedPoint) this.setPosition(this.view.tappedPoint);
  }

  /** A tap on the plan fills in a missed mine's position. */
  setPosition({ lane, along_m: alongM, across_m: acrossM }) {
    if (!this.#dialog.open || this.#alarm || lane !== this.#lane) return;
    const rightM = lane.toRightM(acrossM);
    this.#fields.along.value = formatFixed(alongM, 2);
    this.#fields.offset.value = formatFixed(Math.abs(rightM), 2);
    this.#fields.side.value = rightM < 0 ? "left" : "right";
    this.#handleEdit();
  }

  /** Shows the alarm's earlier reports, which another console may add while the form is open. */
  renderEarlierDigs() {
    const digs = this.#alarm ? this.#lane.listDigs(this.#alarm) : [];
    const isAsking = this.#hasConflict && digs.length > 0;
    this.#shownDigSeq = isAsking ? digs.at(-1).seq : 0;
    setProperties($("dig-earlier"), { hidden: !digs.length });
    $("dig-earlier-list").replaceChildren(...digs.map((dig) => createElement("li", "", formatDig(dig))));
    setProperties($("dig-conflict"), { hidden: !isAsking });
    setText("dig-submit", isAsking ? "Record it as well" : "Record the dig");
  }

  #open(lane, alarm, title) {
    this.#lane = lane;
    this.#alarm = alarm;
    this.#hasConflict = false;
    this.#form.reset();
    setText("dig-title", title);
    setText("dig-position", alarm ? formatPosition(alarm) : `${formatLaneName(lane)}. Tap the plan, or type the position.`);
    setProperties($("dig-coordinates"), { hidden: Boolean(alarm), disabled: Boolean(alarm) });
    setProperties($("dig-verdict"), { hidden: !alarm, disabled: !alarm });
    this.#fields.by.value = getOperatorName();
    this.renderEarlierDigs();
    openDialog(this.#dialog);
    this.#handleEdit();
  }

  #handleEdit() {
    // An unchanged form that is sent again keeps its id, so that the daemon records it once.
    this.#requestId = createRequestId();
    setText("dig-error", "");
    this.#updateMarker();
  }

  #updateMarker() {
    const point = this.#dialog.open && !this.#alarm ? this.#readPosition() : null;
    this.view.setDraftPoint(point && !this.#findPositionError(point) ? point : null);
  }

  /** The offset is from the array's centre, as on the plan. */
  #readPosition() {
    const { along, offset, side } = this.#fields;
    const rightM = offset.valueAsNumber * (side.value === "left" ? -1 : 1);
    return { lane: this.#lane, along_m: along.valueAsNumber, across_m: this.#lane.toAcrossM(rightM) };
  }

  #findPositionError({ lane, along_m: alongM, across_m: acrossM }) {
    const endM = Math.max(lane.toM, this.view.arrayM ?? 0);
    if (!(alongM >= lane.fromM - POSITION_MARGIN_M && alongM <= endM + POSITION_MARGIN_M)) {
      return `the lane runs from ${formatMetres(lane.fromM)} to ${formatMetres(endM)}`;
    }
    const isBeside = !(Math.abs(lane.toRightM(acrossM)) <= lane.halfWidthM + POSITION_MARGIN_M);
    return isBeside ? `the array reaches ${formatMetres(lane.halfWidthM)} to each side` : "";
  }

  #readCommand() {
    const { verdict, found, depth, note, by } = this.#fields;
    const depthM = depth.value === "" ? null : depth.valueAsNumber / 100;
    const command = { type: "report_dig", found: found.value, depth_m: depthM, note: note.value, by: by.value, request_id: this.#requestId };
    if (this.#alarm) return { ...command, verdict: verdict.value, id: this.#alarm.id, latest_dig: this.#shownDigSeq };
    const point = this.#readPosition();
    const error = this.#findPositionError(point);
    if (error) throw Object.assign(new Error(error), { status: 422 });
    return { ...command, verdict: "missed", lane: this.#lane.id, along_m: point.along_m, across_m: point.across_m };
  }

  async #submit() {
    const requestId = this.#requestId;
    $("dig-submit").disabled = true;
    try {
      await sendCommand(this.#lane, this.#readCommand());
      if (requestId === this.#requestId) this.#dialog.close();
    } catch (error) {
      this.#hasConflict ||= error.status === HTTP_CONFLICT;
      this.renderEarlierDigs();
      const label = error.status < 500 ? "Refused" : "Not confirmed, send it again";
      setText("dig-error", error.status === HTTP_CONFLICT ? "" : `${label}: ${error.message}`);
    }
    $("dig-submit").disabled = false;
  }
}
