// An alarm is quick, high beeps; a fault is a long, low, falling buzz.

import { $, setIcon, setProperties, setText } from "./dom.js";

// [start in s, duration in s, from Hz, to Hz]
const SIGNALS = {
  alarm: { wave: "square", notes: [0, 0.14, 0.28, 0.42].map((start) => [start, 0.09, 1760, 1760]) },
  fault: { wave: "sawtooth", notes: [[0, 0.5, 440, 220], [0.6, 0.5, 440, 220]] },
  degraded: { wave: "triangle", notes: [[0, 0.18, 520, 520]] },
};

export class Sound {
  #context = new AudioContext();
  #endTimes = {};

  constructor() {
    // Browsers keep a page silent until it has been touched.
    for (const type of ["pointerup", "keydown"]) addEventListener(type, () => this.#context.resume());
    this.#context.onstatechange = () => this.#renderButton();
    $("sound").onclick = () => this.#context.resume().then(() => this.play("degraded"));
    this.#renderButton();
  }

  get isPlaying() {
    return Object.values(this.#endTimes).some((end) => end > this.#context.currentTime);
  }

  /** Returns false if the browser does not allow audio yet. */
  play(name) {
    const context = this.#context;
    if (context.state !== "running") return false;
    const now = context.currentTime;
    if (this.#endTimes[name] > now) return true;
    for (const [start, duration, fromHz, toHz] of SIGNALS[name].notes) {
      const tone = new OscillatorNode(context, { type: SIGNALS[name].wave, frequency: fromHz });
      tone.frequency.setValueAtTime(fromHz, now + start).linearRampToValueAtTime(toHz, now + start + duration);
      tone.connect(new GainNode(context, { gain: 0.4 })).connect(context.destination);
      tone.start(now + start);
      tone.stop(now + start + duration);
      this.#endTimes[name] = now + start + duration + 0.1;
    }
    return true;
  }

  #renderButton() {
    const isOn = this.#context.state === "running";
    setProperties($("sound"), { className: isOn ? "" : "attention", ariaLabel: isOn ? "Test the sound" : "Turn sound on" });
    setIcon("sound-icon", isOn ? "sound" : "mute");
    setText("sound-label", isOn ? "Sound on" : "Turn sound on");
  }
}
