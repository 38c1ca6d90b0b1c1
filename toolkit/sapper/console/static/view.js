// What the operator is viewing: a lane, a range of it, a channel, and optionally a selected item.

const SPANS_M = [5, 10, 20, 50, 100];
const LOOKAHEAD_FRACTION = 0.06; // of the span, in view beyond the array
const EASING_TIME_MS = 70;

export class View {
  lane = null;
  isFollowing = true;
  spanM = 20;
  endM = 0;
  /** Where the array is drawn; null unless its current position in this lane is known. */
  arrayM = null;
  /** The patches of this lane that the daemon has measured and not yet journalled. */
  provisionalPatches = [];
  channel = 0;
  traceKind = "preprocessed";
  selection = null;
  /** The last point tapped on the plan, which is the default position of a missed mine. */
  tappedPoint = null;
  /** The position in the open missed-mine form. */
  draftPoint = null;
  #frameTime = 0;

  constructor(store, onChange) {
    this.store = store;
    this.onChange = onChange;
  }

  get startM() {
    return this.endM - this.spanM;
  }

  update(fields) {
    Object.assign(this, fields);
    this.onChange();
  }

  setLane(lane) {
    if (lane === this.lane) return;
    if (lane.strips.length !== this.lane?.strips.length) this.channel = lane.findChannel(0);
    Object.assign(this, { lane, arrayM: null, tappedPoint: null });
    this.endM = this.#computeEndM(lane.toM);
    if (this.selection?.lane !== lane) this.selection = null;
  }

  followArray() {
    if (this.store.latestLane) this.setLane(this.store.latestLane);
    this.update({ isFollowing: true });
  }

  openLane(lane) {
    this.setLane(lane);
    this.update({ isFollowing: lane === this.store.latestLane });
  }

  /** `item` is an alarm, a missed mine, a patch of ground, a lane, or null. */
  selectItem(item) {
    if (item?.along_m != null) {
      this.#revealPoint(item);
      this.channel = item.lane.findChannel(item.lane.toRightM(item.across_m));
    }
    this.update({ selection: item });
  }

  setDraftPoint(point) {
    if (point) this.#revealPoint(point);
    this.update({ draftPoint: point });
  }

  centreOn(alongM) {
    if (!this.lane) return;
    const endM = Math.max(this.lane.fromM, Math.min(this.lane.toM, alongM)) + this.spanM / 2;
    this.update({ isFollowing: false, endM });
  }

  panBy(distanceM) {
    this.centreOn(this.endM - this.spanM / 2 + distanceM);
  }

  zoomBy(step) {
    const spanM = SPANS_M[SPANS_M.indexOf(this.spanM) - step] ?? this.spanM;
    if (!this.isFollowing) this.endM += (spanM - this.spanM) / 2;
    this.update({ spanM });
  }

  stepChannel(step) {
    const order = this.lane?.channelsLeftToRight ?? [];
    this.update({ channel: order[order.indexOf(this.channel) + step] ?? this.channel });
  }

  /** Eases toward the array at `targetM`, which moves in steps. Returns true until it arrives. */
  animate(targetM, time) {
    const fraction = 1 - Math.exp(-Math.min(time - this.#frameTime, 50) / EASING_TIME_MS);
    const ease = (fromM, toM) => {
      // It never lags so far that the newest ground is out of view.
      const remainingM = Math.min((1 - fraction) * Math.abs(toM - fromM), LOOKAHEAD_FRACTION * this.spanM);
      return remainingM < 0.005 ? toM : toM - Math.sign(toM - fromM) * remainingM;
    };
    this.#frameTime = time;
    if (!this.lane) return false;
    this.arrayM = targetM == null ? null : ease(this.arrayM ?? targetM, targetM);
    if (!this.isFollowing) return this.arrayM !== targetM;
    const endM = this.#computeEndM(this.arrayM ?? this.lane.toM);
    this.endM = targetM == null ? ease(this.endM, endM) : endM;
    return this.arrayM !== targetM || this.endM !== endM;
  }

  #revealPoint({ lane, along_m: alongM }) {
    const isOtherLane = lane !== this.lane;
    this.setLane(lane);
    if (isOtherLane || alongM < this.startM || alongM > this.endM) this.centreOn(alongM);
  }

  #computeEndM(frontM) {
    // At a lane's start the array crosses the view before the ground begins to scroll.
    const fromM = Math.min(this.lane.fromM, frontM);
    return Math.max(frontM + LOOKAHEAD_FRACTION * this.spanM, fromM + 0.98 * this.spanM);
  }
}
