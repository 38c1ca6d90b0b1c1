// The connection to the console's server. The page requests each update, so an update is no older
// than its request. Its age is measured from the request, never from its arrival.

const MAX_HEALTH_AGE_MS = 1200;
const UPDATE_TIMEOUT_MS = 4000;
const FIRST_UPDATE_TIMEOUT_MS = 30_000; // it holds the whole history
const RETRY_INTERVAL_MS = 500;
const REQUEST_TIMEOUT_MS = 6000;
const DISCONNECTED = { state: "fault", faults: ["no link to the console's server"], isLinked: false };

// The monotonic clock stops while a tablet sleeps, and the wall clock can be set back.
const getTimestamp = () => [performance.now(), Date.now()];
const getAgeMs = ([monotonic, wall]) => Math.max(performance.now() - monotonic, Date.now() - wall);

export class Connection {
  #socket = null;
  #cursor = {};
  #health = DISCONNECTED;
  #requestTimestamp = getTimestamp();
  #healthTimestamp = getTimestamp();
  #timeoutMs = UPDATE_TIMEOUT_MS;

  /** `applyUpdate(update, bytes, isLive)` stores an update; `onChange(update)` follows it. */
  constructor(applyUpdate, onChange) {
    this.applyUpdate = applyUpdate;
    this.onChange = onChange;
    this.#connect();
    setInterval(() => {
      if (!this.#socket || getAgeMs(this.#requestTimestamp) > this.#timeoutMs) this.#connect();
    }, RETRY_INTERVAL_MS);
  }

  get health() {
    return getAgeMs(this.#healthTimestamp) > MAX_HEALTH_AGE_MS ? DISCONNECTED : this.#health;
  }

  #connect() {
    this.#disconnect();
    const socket = new WebSocket(new URL("api/updates", location.href.replace(/^http/, "ws")));
    this.#socket = socket;
    this.#requestTimestamp = getTimestamp();
    this.#timeoutMs = UPDATE_TIMEOUT_MS;
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#requestUpdate(FIRST_UPDATE_TIMEOUT_MS);
    socket.onmessage = ({ data }) => this.#receiveUpdate(data);
    socket.onclose = () => {
      this.#disconnect();
      this.onChange({});
    };
  }

  #disconnect() {
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = null;
    this.#health = DISCONNECTED;
  }

  #requestUpdate(timeoutMs) {
    this.#requestTimestamp = getTimestamp();
    this.#timeoutMs = timeoutMs;
    this.#socket.send(JSON.stringify(this.#cursor));
  }

  #receiveUpdate(data) {
    const length = new DataView(data).getUint32(0, true);
    const update = JSON.parse(new TextDecoder().decode(new Uint8Array(data, 4, length)));
    // If this throws, no request follows, and the page goes to NO DATA.
    this.applyUpdate(update, new Uint8Array(data, 4 + length), this.health.isLinked);
    this.#cursor = update.cursor;
    this.#health = update.health;
    this.#healthTimestamp = this.#requestTimestamp;
    this.onChange(update);
    this.#requestUpdate(UPDATE_TIMEOUT_MS);
  }
}

/** Throws an Error whose `message` can be shown, with the HTTP `status` if there was a response. */
export async function sendRequest(path, options = {}, timeoutMs = REQUEST_TIMEOUT_MS) {
  const signal = AbortSignal.timeout(timeoutMs);
  const response = await fetch(`api/${path}`, { ...options, signal }).catch(() => {
    throw new Error("no answer from the console's server");
  });
  if (response.ok) return response;
  const message = (await response.text()).replace("the daemon refused: ", "");
  throw Object.assign(new Error(message), { status: response.status });
}

/** `crypto.randomUUID` needs a secure context, which a tablet on the vehicle's network lacks. */
export const createRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function sendCommand(lane, command) {
  const body = JSON.stringify({ lane: lane.id, command });
  return sendRequest("command", { method: "POST", headers: { "content-type": "application/json" }, body });
}
