// The audit trail, and the learner's decisions and alarms.

import { get, loopPath, poll } from "./api.js";
import { element, fill, instantiate, plainWords, press, rounded, sentence, when } from "./dom.js";

const PAGE = 200; // rows
const shown = (value) => (typeof value === "number" ? rounded(value, 7) : plainWords(String(value ?? "")));
const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));

const AUDIT = {
  Who: (event) => event.author,
  What: (event) => sentence(event.name),
  From: (event) => shown(event.old),
  To: (event) => shown(event.new),
};
const OTHERS = { From: (event) => sentence(event.source), What: (event) => sentence(event.name) };

export function showRecord(parent, loop, signal) {
  const parts = instantiate("record", parent);
  let audit = true;
  let ends = []; // of the pages up to the one shown; with none it is the newest, and live
  let nextEnd;

  async function refresh() {
    const columns = {
      When: (event) => when(event.time),
      ...(!loop && { Loop: (event) => event.loop }),
      ...(audit ? AUDIT : OTHERS),
      Result: (event) => element("span", { class: event.ok ? "" : "attention" }, plainWords(event.text)),
    };
    const end = ends.at(-1) ?? Date.parse(`${parts.until.value}T24:00`) / 1000;
    const query = { audit, count: PAGE + 1, find: parts.search.value, ...(end > 0 && { end }) };
    const { events } = await get(loop ? `${loopPath(loop)}/events` : "events", query);
    nextEnd = events.splice(PAGE)[0]?.time;
    [parts.newer.disabled, parts.older.disabled] = [!ends.length, !nextEnd];
    const nothing = element("td", { class: "quiet", colspan: 7 }, query.find || end ? "Nothing matches." : "Nothing yet.");
    fill(
      parts.record,
      row("th", Object.keys(columns)),
      ...events.map((event) => row("td", Object.values(columns).map((cell) => cell(event)))),
      !events.length && element("tr", {}, nothing),
    );
  }

  const hurry = poll(signal, refresh, () => 2000);
  function turnTo(pages) {
    ends = pages;
    hurry();
  }
  parts.kinds.addEventListener("click", ({ target }) => {
    if (!target.value) return;
    audit = target.value === "true";
    press(parts.kinds, audit);
    turnTo([]);
  });
  parts.older.addEventListener("click", () => turnTo([...ends, nextEnd]));
  parts.newer.addEventListener("click", () => turnTo(ends.slice(0, -1)));
  for (const input of [parts.search, parts.until]) input.addEventListener("input", () => turnTo([]));
}
