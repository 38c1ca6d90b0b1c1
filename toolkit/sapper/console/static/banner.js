// The banner, and the decision of when to play a sound.

import { $, setIcon, setProperties, setText } from "./dom.js";
import { computeSourceLabel, computeStatus } from "./status.js";

const WATCHDOG_TIMEOUT_MS = 1500;
const REACTION_TIME_MS = 500;
const REPEAT_INTERVAL_MS = { alarm: 2000, fault: 3000 };
const MAX_HISTORY_LENGTH = 30;

export class Banner {
  #alarmHistory = []; // [time, alarm] for each change of the leading alarm
  #pendingCount = 0;
  #playTimes = { alarm: -Infinity, fault: -Infinity };
  #status = { state: "fault" };
  #silencedFaultKey;

  constructor(sound) {
    this.sound = sound;
    // The compositor runs this even while the script hangs, and then reveals NO DATA.
    const timing = { duration: WATCHDOG_TIMEOUT_MS, easing: "steps(1, end)" };
    this.watchdog = $("frozen").animate({ opacity: [0, 1] }, timing);
  }

  /** The alarm that a press refers to. One that appeared during the press has not been read. */
  get targetAlarm() {
    const readAlarm = this.#alarmHistory.findLast(([time]) => time < performance.now() - REACTION_TIME_MS)?.[1];
    return readAlarm ?? this.#alarmHistory.at(-1)?.[1];
  }

  silenceFault() {
    this.#silencedFaultKey = this.#status.faultKey;
  }

  render(health, { latestLane, leadingAlarm, pendingCount }) {
    const time = performance.now();
    const status = computeStatus(health, latestLane, leadingAlarm, time);
    if (this.#alarmHistory.at(-1)?.[1] !== leadingAlarm) {
      this.#alarmHistory = [...this.#alarmHistory.slice(-MAX_HISTORY_LENGTH), [time, leadingAlarm]];
    }
    if (!status.faultKey) this.#silencedFaultKey = undefined;
    const isFaultAudible = status.faultKey !== this.#silencedFaultKey;

    setProperties($("banner").dataset, { state: status.state });
    setIcon("state-icon", status.state);
    setText("state", status.word);
    setText("headline", status.headline);
    setText("subline", status.subline);
    setProperties($("open-count"), { hidden: pendingCount < 2, textContent: `${pendingCount} unacknowledged` });
    setProperties($("secondary"), { hidden: !status.secondary, textContent: status.secondary?.text ?? "" });
    setProperties($("secondary").dataset, { state: status.secondary?.state ?? "" });
    const source = computeSourceLabel(health, latestLane, leadingAlarm);
    setProperties($("source"), { hidden: !source.text, textContent: source.text });
    setProperties($("source").dataset, { kind: source.kind });
    setProperties($("acknowledge"), { hidden: !leadingAlarm });
    setProperties($("silence"), { hidden: !isFaultAudible });
    setProperties(document, { title: `${status.word} · sapper` });

    this.#playSounds(status, pendingCount, isFaultAudible, time);
    this.#status = status;
    this.#pendingCount = pendingCount;
    this.watchdog.currentTime = 0;
  }

  #playSounds({ state }, pendingCount, isFaultAudible, time) {
    const { sound } = this;
    const previousState = this.#status.state;
    const isDue = (name) => time - this.#playTimes[name] > REPEAT_INTERVAL_MS[name];
    const play = (name) => {
      if (sound.play(name)) this.#playTimes[name] = time;
    };
    if (state === "fault" && (previousState !== "fault" || (isFaultAudible && isDue("fault")))) play("fault");
    if (pendingCount > this.#pendingCount || (pendingCount && isDue("alarm") && !sound.isPlaying)) play("alarm");
    if (state === "degraded" && previousState === "detecting" && !sound.isPlaying) play("degraded");
  }
}
