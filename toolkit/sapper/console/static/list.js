// The alarms of every lane, newest first. Only changed rows are updated, and rows are grouped so
// that the browser lays out only the groups in view.

import { $, createElement, setProperties, setText } from "./dom.js";
import { STATUS_LABELS, formatAlarmName, formatCount, formatLaneName, formatMetres, formatOffset, formatPercent, listEstimates } from "./format.js";

const ROWS_PER_GROUP = 50; // as in panels.css
const SCROLL_HOLD_MS = 10_000; // after a touch, new rows do not scroll the list to its top
const MAX_ROW_COUNT = 5000; // beyond this, an earlier lane is listed once it is opened

export class AlarmList {
  #sections = new Map();
  #rows = new Map();
  #items = new WeakMap();
  #selectedRow = null;
  #interactionTime = -Infinity;

  constructor(store, view) {
    this.store = store;
    this.view = view;
    $("list").onclick = ({ target }) => {
      const item = this.#items.get(target.closest(".row"));
      if (item) view.selectItem(item);
    };
    for (const type of ["pointerdown", "wheel"]) {
      $("list").addEventListener(type, () => (this.#interactionTime = performance.now()), { passive: true });
    }
    $("lanes").onchange = () => view.openLane(store.lanes.get($("lanes").value));
  }

  /** Call it after the store has changed. */
  renderChanges() {
    const { lanes, latestLane, changedItems } = this.store;
    const previousRowCount = this.#rows.size;
    const newLanes = [...lanes.values()].filter((lane) => !this.#sections.has(lane));
    newLanes.sort((a, b) => a.openedTime - b.openedTime).forEach((lane) => this.#addSection(lane));
    for (const lane of newLanes.reverse()) if (this.#rows.size < MAX_ROW_COUNT || lane === latestLane) this.#expandSection(lane);
    this.#renderRows([...changedItems].filter((item) => item !== item.lane && this.#sections.get(item.lane).isExpanded));
    const isScrollHeld = this.view.selection || performance.now() - this.#interactionTime < SCROLL_HOLD_MS;
    if (this.#rows.size > previousRowCount && !isScrollHeld) $("list").scrollTop = 0;
    for (const lane of new Set([...changedItems].map((item) => item.lane))) {
      const section = this.#sections.get(lane);
      section.alarmCount = lane.listAlarms().length;
      section.heading.textContent = `${lane.isIncomplete ? "INCOMPLETE · " : ""}${formatLaneName(lane)} · ${formatCount(section.alarmCount, "alarm")}`;
    }
    const total = [...this.#sections.values()].reduce((sum, section) => sum + section.alarmCount, 0);
    setText("count", total ? `${total}` : "");
    setProperties($("no-alarms"), { hidden: this.#rows.size > 0 });
  }

  /** Call it after the view has changed. */
  renderSelection() {
    const { lane, selection } = this.view;
    if (lane) {
      this.#expandSection(lane);
      setProperties($("lanes"), { value: lane.id });
    }
    const row = this.#rows.get(selection) ?? null;
    if (row === this.#selectedRow) return;
    this.#selectedRow?.removeAttribute("aria-current");
    row?.setAttribute("aria-current", "true");
    row?.scrollIntoView({ block: "nearest" });
    this.#selectedRow = row;
  }

  moveSelection(step) {
    const rows = [...$("list").querySelectorAll(".row")];
    const row = rows[this.#selectedRow ? rows.indexOf(this.#selectedRow) + step : 0];
    if (!row) return;
    this.view.selectItem(this.#items.get(row));
    row.focus({ preventScroll: true });
  }

  #addSection(lane) {
    const heading = createElement("button", "heading");
    heading.onclick = () => this.view.openLane(lane);
    $("no-alarms").after(createElement("section", "", heading));
    this.#sections.set(lane, { heading, isExpanded: false, alarmCount: 0 });
    $("lanes").prepend(new Option(formatLaneName(lane), lane.id));
  }

  #expandSection(lane) {
    const section = this.#sections.get(lane);
    if (!section || section.isExpanded) return;
    section.isExpanded = true;
    this.#renderRows([...lane.listAlarms(), ...lane.listMissedMines()]);
  }

  #renderRows(items) {
    for (const item of items.sort((a, b) => (a.raisedTime ?? a.time) - (b.raisedTime ?? b.time) || a.id - b.id)) {
      if (item.successorId != null || item.isWithdrawn) {
        this.#rows.get(item)?.remove();
        this.#rows.delete(item);
      } else renderRow(this.#rows.get(item) ?? this.#addRow(item), item);
    }
  }

  #addRow(item) {
    const { heading } = this.#sections.get(item.lane);
    const cells = ["name", "position", "summary", "status"].map((name) => createElement("span", name));
    const row = createElement("button", "row", createElement("i"), ...cells);
    row.tabIndex = -1; // the arrow keys move among rows, and Tab moves past them
    if (item.itemType === "alarm") row.dataset.alarmId = item.id;
    if (!(heading.nextSibling?.childElementCount < ROWS_PER_GROUP)) heading.after(createElement("div", "group"));
    heading.nextSibling.prepend(row);
    this.#rows.set(item, row);
    this.#items.set(row, item);
    return row;
  }
}

function renderRow(row, item) {
  const [shape, name, position, summary, status] = row.children;
  setProperties(row.dataset, { status: item.status });
  setProperties(shape, { className: `shape ${item.kind ?? "missed"}` });
  setProperties(shape.dataset, { status: item.status });
  setProperties(position, { textContent: `${formatMetres(item.along_m)} · ${formatOffset(item.lane, item.across_m)}` });
  if (item.itemType === "missed") {
    name.textContent = "Missed";
    summary.textContent = item.found || item.note || "A mine with no alarm";
    return;
  }
  const facts = [item.lookalike && "look-alike", formatPercent(item.confidence), ...listEstimates(item)];
  setProperties(name, { textContent: formatAlarmName(item) });
  setProperties(summary, { textContent: facts.filter(Boolean).join(", ").replace(" deep", "") });
  setProperties(status, { textContent: STATUS_LABELS[item.status] + (item.isDisputed ? " (disputed)" : "") });
}
