// Asking the daemon.

import { plainWords, toast } from "./dom.js";

const TOKEN = "pidnn-token";
const READ_PATIENCE = 5000; // ms
const COMMAND_PATIENCE = 15000;

/** Fires "changed" after a command or a login, and "unknown" when a login is needed. */
export const news = new EventTarget();

export class Refusal extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

async function request(path, body) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    signal: AbortSignal.timeout(body ? COMMAND_PATIENCE : READ_PATIENCE),
  }).catch((cause) => {
    throw new Error("there is no answer from pidnn", { cause });
  });
  const answer = await response.json();
  if (response.status === 401 && path !== "login" && token === sessionStorage.getItem(TOKEN)) {
    sessionStorage.removeItem(TOKEN);
    news.dispatchEvent(new CustomEvent("unknown", { detail: Boolean(token) }));
  }
  if (!response.ok) throw new Refusal(response.status, answer.text);
  return answer;
}

export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`);
export const loopPath = (name) => `loops/${encodeURIComponent(name)}`;

export async function logIn(user, password) {
  sessionStorage.setItem(TOKEN, (await request("login", { user, password })).token);
  news.dispatchEvent(new Event("changed"));
}

export async function logOut() {
  await request("logout", {}).catch(() => {});
  sessionStorage.removeItem(TOKEN);
  news.dispatchEvent(new Event("changed"));
}

/** A loop of null is the daemon itself. */
export const command = (loop, name, value = null) => send(`${loop ? loopPath(loop) : "daemon"}/${name}`, value);

/** Tells the operator how it went. */
export async function send(path, value) {
  try {
    toast(plainWords((await request(path, { value })).text));
    return true;
  } catch (error) {
    const unsure = "No answer: check whether the change was made.";
    toast(error instanceof Refusal ? `Refused: ${plainWords(error.message)}.` : unsure, true);
    return false;
  } finally {
    news.dispatchEvent(new Event("changed"));
  }
}

/** Runs `work` again and again, never two at once, until `signal`. Returns a way to hurry it. */
export function poll(signal, work, pause = () => 1000) {
  let wake = () => {};
  let hurried = false;
  const hurry = () => {
    hurried = true;
    wake();
  };
  news.addEventListener("changed", hurry, { signal });
  document.addEventListener("visibilitychange", hurry, { signal });
  queueMicrotask(async () => {
    while (!signal.aborted) {
      hurried = false;
      // A failure to reach the daemon shows as stale data.
      await work().catch((error) => error instanceof Refusal || console.warn(error));
      if (hurried) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, document.hidden ? 30000 : pause());
      });
    }
  });
  return hurry;
}
