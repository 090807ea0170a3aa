// Building the page and writing values. Text from the daemon only ever becomes text nodes.

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

/** Appends a copy of a template, and returns its parts by their names. */
export function instantiate(id, parent) {
  const copy = document.getElementById(id).content.cloneNode(true);
  const parts = [...copy.querySelectorAll("[data-part]")];
  parent.append(copy);
  return Object.fromEntries(parts.map((part) => [part.dataset.part, part]));
}

/** Leaves alone what has not changed, so that no click or selection is lost. */
export function fill(parent, ...children) {
  const draft = element(parent.tagName, {}, ...children);
  if (draft.innerHTML !== parent.innerHTML) parent.replaceChildren(...draft.childNodes);
}

export function press(group, value) {
  for (const button of group.children) button.ariaPressed = button.value === String(value);
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replaceAll("_", " ");
const WORDS = { manual_output: "the output", bad_pv: "bad measurement", roll_back: "roll back" };
/** The daemon's answers name its commands and alarms as a script would. */
export const plainWords = (text) => text.replace(/\w+/g, (word) => (Object.hasOwn(WORDS, word) ? WORDS[word] : word));
export const loopAddress = (name) => `#/loop/${encodeURIComponent(name)}`;
export const rounded = (value, digits = 3) => String(Number(value.toPrecision(digits)));

/** To a ten-thousandth or so of its range, so that the digits stay where they are. */
export function reading(value, [low, high], unit) {
  if (value === null) return element("span", { class: "bad" }, "bad");
  const decimals = Math.min(Math.max(Math.ceil(3 - Math.log10(high - low)), 0), 12);
  return element("span", {}, value.toFixed(decimals), element("span", { class: "unit" }, unit));
}

export function bar(value, [low, high], mark = null) {
  const place = (it) => `${(100 * Math.min(Math.max((it - low) / (high - low), 0), 1)).toFixed(1)}%`;
  const style = `--fill: ${place(value ?? low)}; --mark: ${place(mark ?? low)}`;
  return element("div", { class: "bar", style }, element("i"), mark !== null && element("b"));
}

export function badge(level, text = ["", "Check", "Warning", "Alarm"][level]) {
  return level > 0 && element("span", { class: `badge level-${level}` }, text);
}

export function modeWord(mode) {
  const level = { manual: 1, autotune: 1, safe: 3 }[mode];
  const word = mode === "track" ? "Not in control" : mode && sentence(mode);
  return level ? badge(level, word) : word;
}

/** As the clock on the operator's wall has it: 2027-01-31 14:00:00.000. */
export function localTime(seconds) {
  const offset = new Date(seconds * 1000).getTimezoneOffset() * 60;
  return new Date((seconds - offset) * 1000).toISOString().slice(0, -1).replace("T", " ");
}

export function when(seconds) {
  const [day, time] = localTime(seconds).slice(0, -4).split(" ");
  return localTime(Date.now() / 1000).startsWith(day) ? time : `${day} ${time}`;
}

/** A decimal comma is fine. Where it might group thousands, the operator must say. */
export function typedNumber(text) {
  const typed = text.trim().replace("−", "-");
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(typed)) {
    throw new Error(`Write ${typed} as ${typed.replace(",", "")} or ${typed.replace(",", ".")}`);
  }
  if (!/^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?$/i.test(typed)) throw new Error("Type a number");
  return Number(typed.replace(",", "."));
}

let toastTimer;

export function toast(text, problem = false) {
  const box = document.getElementById("toast");
  Object.assign(box, { textContent: text, className: problem ? "problem" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), problem ? 8000 : 3000);
}
