// The lanes as the server last sent them. Statuses and areas are the server's: none is derived here.

import { Imagery } from "./imagery.js";

export const parsePatch = ([fromM, toM, lowM, highM, state, sensitivity]) => ({ fromM, toM, lowM, highM, state, sensitivity });

class Lane {
  itemType = "lane";
  alarms = new Map(); // by id, in order of arrival, the superseded included
  digs = new Map(); // by seq
  blocks = new Map(); // the coverage patches of each length of lane
  areaM2 = { examined: 0, degraded: 0, not_examined: 0 };
  log = { faults: [], faultCount: 0, overrides: [], offer: null };
  fromM = 0;
  toM = 0;
  lastGapTime = -Infinity; // when the area not examined last grew
  imagery = new Imagery(this);

  /** A lane can be selected like the items in it. */
  get lane() {
    return this;
  }

  setDescription(description) {
    Object.assign(this, description);
    const edgesM = this.edgesM.flat();
    this.centreM = (Math.min(...edgesM) + Math.max(...edgesM)) / 2;
    this.halfWidthM = Math.max(...edgesM) - this.centreM;
    /** Each channel's strip, in metres to the right of the array's centre. */
    this.strips = this.edgesM.map((pair) => pair.map((m) => this.toRightM(m)).sort((a, b) => a - b));
    this.channelsLeftToRight = [...this.strips.keys()].sort((a, b) => this.strips[a][0] - this.strips[b][0]);
  }

  toRightM(acrossM) {
    return (acrossM - this.centreM) * (this.acrossGrows === "left" ? -1 : 1);
  }

  toAcrossM(rightM) {
    return this.centreM + rightM * (this.acrossGrows === "left" ? -1 : 1);
  }

  findChannel(rightM) {
    const distancesM = this.strips.map(([left, right]) => Math.abs((left + right) / 2 - rightM));
    return distancesM.indexOf(Math.min(...distancesM));
  }

  listAlarms() {
    return [...this.alarms.values()].filter((alarm) => alarm.successorId == null);
  }

  listMissedMines() {
    return [...this.digs.values()].filter((dig) => dig.itemType === "missed");
  }

  listDigs(alarm) {
    return alarm.digSeqs.map((seq) => this.digs.get(seq)).filter(Boolean);
  }

  listPatches(fromM = -Infinity, toM = Infinity) {
    const overlaps = (range) => range.toM > fromM && range.fromM < toM;
    return [...this.blocks.values()].filter(overlaps).flatMap(({ patches }) => patches.filter(overlaps));
  }
}

export class Store {
  lanes = new Map();
  latestLane = null;
  openAlarms = new Set();
  /** The alarm that leads the banner, and how many the banner holds. They outlast a lost link. */
  leadingAlarm = null;
  pendingCount = 0;
  canCommand = true;
  /** The alarms, missed mines and lanes that the last update changed. */
  changedItems = new Set();

  /** `isLive` is false if the update may hold history. */
  applyUpdate(update, bytes, isLive) {
    this.changedItems = new Set();
    this.canCommand = update.canCommand;
    for (const description of update.lanes ?? []) this.#applyLane(description);
    for (const grid of update.grids ?? []) this.lanes.get(grid.lane)?.imagery.setGrid(grid);
    for (const fields of update.alarms ?? []) this.#applyAlarm(fields, isLive);
    for (const [laneId, seq, fields] of update.digs ?? []) this.#applyDig(this.lanes.get(laneId), seq, fields);
    for (const [laneId, block, rows] of update.blocks ?? []) this.#applyBlock(this.lanes.get(laneId), block, rows);
    for (const area of update.areas ?? []) this.#applyArea(area, isLive);
    for (const log of update.logs ?? []) this.changedItems.add(Object.assign(this.lanes.get(log.laneId), { log }));
    this.#applyHealth(update.health);
    const picturedLane = this.lanes.get(update.rows?.lane);
    if (picturedLane) {
      for (const lane of this.lanes.values()) if (lane !== picturedLane) lane.imagery.clearTraces();
      picturedLane.imagery.addRows(update.rows, bytes);
    }
  }

  #applyLane(description) {
    const lane = this.lanes.get(description.id) ?? new Lane();
    this.lanes.set(description.id, lane);
    lane.setDescription(description);
    if (!(lane.openedTime < this.latestLane?.openedTime)) this.latestLane = lane;
    this.changedItems.add(lane);
  }

  #applyAlarm(fields, isLive) {
    const lane = this.lanes.get(fields.laneId);
    const alarm = lane.alarms.get(fields.id) ?? { itemType: "alarm", lane, arrivalTime: isLive ? performance.now() : -Infinity };
    lane.alarms.set(fields.id, Object.assign(alarm, fields));
    this.openAlarms[alarm.status === "open" && alarm.successorId == null ? "add" : "delete"](alarm);
    this.changedItems.add(alarm);
  }

  #applyDig(lane, seq, fields) {
    const dig = Object.assign(lane.digs.get(seq) ?? {}, fields, { lane, isWithdrawn: !fields });
    if (fields) lane.digs.set(seq, dig);
    else lane.digs.delete(seq);
    if (dig.verdict === "missed") this.changedItems.add(Object.assign(dig, { itemType: "missed", status: "missed" }));
    else if (lane.alarms.has(dig.id)) this.changedItems.add(lane.alarms.get(dig.id));
  }

  #applyBlock(lane, block, rows) {
    const patches = rows.map(parsePatch);
    const toM = patches.reduce((endM, patch) => Math.max(endM, patch.toM), -Infinity);
    lane.blocks.set(block, { patches, fromM: patches[0]?.fromM, toM });
  }

  #applyArea({ laneId, areaM2, extentM: [fromM, toM] }, isLive) {
    const lane = this.lanes.get(laneId);
    if (isLive && areaM2.not_examined > lane.areaM2.not_examined + 1e-3) lane.lastGapTime = performance.now();
    Object.assign(lane, { areaM2, fromM: Math.min(fromM, 0), toM });
  }

  #applyHealth({ lane: laneId, alarms, isLinked }) {
    this.latestLane = this.lanes.get(laneId) ?? this.latestLane;
    if (!isLinked && !alarms) return; // a restarted server knows no alarms until it has caught up
    this.leadingAlarm = this.lanes.get(alarms?.laneId)?.alarms.get(alarms.id) ?? null;
    this.pendingCount = alarms?.count ?? 0;
  }
}
