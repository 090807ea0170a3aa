// One alarm, and the list of them all.

import { command, send } from "./api.js";
import { badge, element, fill, instantiate, loopAddress, when } from "./dom.js";

export function alarmRow(alarm, may, named = false) {
  const button = element("button", { value: alarm.kind, "data-loop": alarm.loop ?? "" }, "Acknowledge");
  button.disabled = !may.includes("acknowledge");
  return element(
    "div",
    { class: "alarm" },
    alarm.active ? badge(alarm.severity === "alarm" ? 3 : 2) : badge(2, "Over"),
    element("span", { class: "quiet" }, when(alarm.since)),
    named && alarm.loop && element("a", { href: loopAddress(alarm.loop) }, alarm.loop),
    element("span", { class: "text" }, alarm.text),
    alarm.acknowledged ? element("span", { class: "quiet" }, "Acknowledged") : button,
  );
}

export function acknowledgeOnClick(list) {
  list.addEventListener("click", ({ target }) => {
    if (target.matches("button")) command(target.dataset.loop, "acknowledge", target.value);
  });
}

export function showAlarms(main, stream) {
  const parts = instantiate("alarms", main);
  let shownAt;
  acknowledgeOnClick(parts.list);
  parts.all.addEventListener("click", () => send("alarms/acknowledge", shownAt));
  stream("alarms", () => ({}), ({ alarms, may, time, unacknowledged }) => {
    shownAt = time;
    fill(parts.count, alarms.length ? `${alarms.length} in all. The most urgent come first.` : "There are none.");
    fill(parts.list, ...alarms.map((alarm) => alarmRow(alarm, may, true)));
    parts.all.disabled = !unacknowledged || !may.includes("acknowledge");
  });
}
