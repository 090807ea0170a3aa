// The frame around every view: where we are, who we are, and whether the data is fresh.

import { acknowledgeOnClick, alarmRow, showAlarms } from "./alarms.js";
import { Refusal, get, logIn, logOut, news, poll } from "./api.js";
import { badge, element, fill, sentence, toast, when } from "./dom.js";
import { showLoop } from "./loop.js";
import { showOverview } from "./overview.js";
import { showRecord } from "./record.js";

const STALE_AFTER = 4000; // ms without an answer
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const dialog = byId("login");
const form = dialog.querySelector("form");
let view = new AbortController();
let heard = Date.now();
let staleBecause = "";
let lockedOut = false;

function showFreshness() {
  const silence = Date.now() - heard > STALE_AFTER && !lockedOut;
  const reason = silence ? `No answer from pidnn since ${when(heard / 1000)}.` : staleBecause;
  byId("stale").hidden = !reason;
  fill(byId("stale"), reason && `Stale data. ${reason} What is shown may no longer be true.`);
  document.body.classList.toggle("stale", Boolean(reason));
}

function showContext(answer) {
  [heard, lockedOut, staleBecause] = [Date.now(), false, ""];
  if (answer.loop?.stale) staleBecause = "This loop has stopped reporting.";
  if (answer.silent) staleBecause = "The control process does not answer.";
  showFreshness();
  fill(byId("user"), answer.user ? `${answer.user.name} (${answer.user.role})` : "Viewing only");
  byId("log-in").hidden = Boolean(answer.user);
  byId("log-out").hidden = !answer.user;
  form.querySelector(".hint").hidden = answer.has_users;
  byId("unacknowledged").hidden = !answer.unacknowledged;
  fill(byId("unacknowledged"), `${answer.unacknowledged} to acknowledge`);
  fill(
    byId("daemon-alarms"),
    ...(answer.alarms ? [] : answer.daemon_alarms).map((alarm) => alarmRow(alarm, answer.may)),
    answer.history_problem && element("div", { class: "alarm" }, badge(2), answer.history_problem),
  );
}

/** Each view feeds on one such stream, which also keeps the frame up to date. */
function follow(signal, path, query, show, pause) {
  const work = async () => {
    try {
      const answer = await get(path, query());
      if (signal.aborted) return;
      showContext(answer);
      show(answer);
    } catch (error) {
      if (!(error instanceof Refusal) || signal.aborted) throw error;
      if (error.status === 404) {
        toast("There is no such loop.", true);
        location.hash = "#/";
      } else if (error.status === 401) {
        lockedOut = true;
        byId("log-in").hidden = false;
        byId("log-out").hidden = true;
        fill(byId("user"));
      }
    }
  };
  return poll(signal, work, pause);
}

async function route() {
  // The demo prints an address of this kind. What follows a # never leaves the browser.
  const login = location.hash.match(/^#login=([^:]+):(.+)$/);
  if (login) {
    history.replaceState(null, "", "#/");
    const [user, password] = login.slice(1).map(decodeURIComponent);
    await logIn(user, password).catch((error) => toast(sentence(error.message), true));
  }
  view.abort();
  const { signal } = (view = new AbortController());
  const stream = (...rest) => follow(signal, ...rest);
  const [, page, name] = location.hash.split("/");
  main.replaceChildren();
  document.title = "pidnn";
  if (page === "loop" && name) {
    showLoop(main, decodeURIComponent(name), stream, signal);
  } else if (page === "alarms") {
    showAlarms(main, stream);
  } else if (page === "record") {
    stream("loops", () => ({ count: 0 }), () => {});
    showRecord(main, null, signal);
  } else {
    showOverview(main, stream);
  }
}

function askForLogin(why = "") {
  form.querySelector(".problem").textContent = why;
  if (!dialog.open) dialog.showModal();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await logIn(form.user.value, form.password.value);
    dialog.close();
  } catch (error) {
    form.querySelector(".problem").textContent = `${sentence(error.message)}.`;
  }
  form.password.value = "";
});
form.cancel.addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => form.reset());
byId("log-in").addEventListener("click", () => askForLogin());
byId("log-out").addEventListener("click", async () => {
  await logOut();
  route();
});
news.addEventListener("unknown", ({ detail: wasLoggedIn }) => {
  if (lockedOut) return;
  lockedOut = true;
  askForLogin(wasLoggedIn ? "Your login has ended. It timed out, or pidnn was restarted." : "");
  route(); // which clears what only the last user might see
});
acknowledgeOnClick(byId("daemon-alarms"));
addEventListener("hashchange", route);
setInterval(showFreshness, 500);
route();
