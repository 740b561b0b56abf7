// The panels around the map, and the start of the page. A panel's id is the name of its call to the server.

import { ask, aside, byId, call, clear, counted, element, stop } from "./dom.js";
import { keepable, restoreKept } from "./kept.js";
import { SentenceMap } from "./map.js";

const TYPING_PAUSE_MS = 150;
const POLL_MS = 400;

let map = null;

const written = (text) => element("p", { className: "written", dir: "auto" }, text);
const note = (text) => element("p", { className: "note" }, text);

// The values of a panel's form. The browser reads a number field, as it allows forms such as 1e3.
function values(panel) {
  const form = panel.querySelector("form");
  const numbers = [...form.querySelectorAll("[type=number]")].map((field) => [field.name, field.valueAsNumber]);
  return Object.fromEntries([...new FormData(form), ...numbers]);
}

function list(title, items) {
  const rows = items.map((parts) => element("li", { dir: "auto" }, ...parts));
  return rows.length ? [element("h3", {}, title), element("ul", {}, ...rows)] : [];
}

function nearest(rows) {
  return list("Nearest training sentences", rows.map((row) => [row.text, aside(row.similarity.toFixed(2), row.label)]));
}

// `render` is given each answer and the form's values when it was asked for. Editing a sentence ends its result.
function onSubmit(id, render, options) {
  const panel = byId(id);
  panel.addEventListener("input", ({ target }) => target.type === "text" && clear(panel));
  panel.addEventListener("submit", (event) => {
    event.preventDefault();
    const asked = values(panel);
    ask(panel, id, asked, (answer) => render(answer, asked), options);
  });
}

const marksTheMap = { onError: () => map?.eraseMark() };

// The paraphrases of the latest sentence, by their distance.
let paraphrased = {};

onSubmit("read", (answer, { sentence, distance }) => {
  if (paraphrased.sentence !== sentence) paraphrased = { sentence, found: new Map() };
  const { found } = paraphrased;
  found.set(distance, new Set([...(found.get(distance) ?? []), ...answer.paraphrases]));
  const lists = [...found].sort(([near], [far]) => near - far).flatMap(([at, texts]) =>
    list(`Paraphrases at distance ${at}`, texts.size ? [...texts].map((text) => [text]) : [["None was found. Raise the distance."]]));
  const similarity = answer.warning ? "" : `, with a similarity of ${answer.similarity.toFixed(2)} (1 is the same vector)`;
  if (answer.place) map?.mark(answer.place);
  return [written(answer.text), note(`Its reconstruction${similarity}.`), ...lists, ...nearest(answer.nearest.slice(0, 3))];
}, marksTheMap);

onSubmit("recover", (best, { budget }) => {
  const progress = `${counted(best.calls)} of ${counted(budget)} encoder calls`;
  // A text that is not exact is never rounded up to 1.
  const similarity = (found) => Math.min(0.9999, found.similarity).toFixed(4);
  const outcome = best.exact
    ? `Exact after ${progress}: this text has the sentence's vector.`
    : `${best.done ? "Not exact. The best guess" : "The best guess so far,"} after ${progress}, with a similarity of ${similarity(best)}.`;
  const outranked = !best.exact && best.earlier.some((found) => found.similarity > best.similarity);
  const why = outranked ? " An earlier guess has a higher similarity, but the search also weighs how natural a text is." : "";
  const earlier = best.earlier.reverse().map((found) => [found.text, aside(similarity(found), `${counted(found.calls)} calls`)]);
  return [written(best.text), note(outcome + why), ...list("On the way, the latest first", earlier)];
});
byId("stop").onclick = () => stop(byId("recover"));

onSubmit("between", ({ texts, places }) => {
  const slider = element("input", { type: "range", max: texts.length - 1, value: 0, ariaLabel: "Place between the two" });
  const sentence = written("");
  slider.oninput = () => {
    sentence.textContent = texts[slider.value];
    if (places[0]) map?.mark(places[slider.value], places);
  };
  slider.oninput();
  queueMicrotask(() => slider.focus());
  return [slider, sentence];
}, marksTheMap);

byId("between").addEventListener("input", ({ target }) => target.type === "text" && map?.erasePath());

onSubmit("sample", ({ rows }, { temperature, label }) => [
  element("h3", {}, `At temperature ${temperature}${label ? `, for ${label}` : ""}. Tick the ones to keep.`),
  ...rows.map(keepable),
]);

function decodeAt([x, y]) {
  ask(byId("decode"), "decode", { x, y }, (answer) => [written(answer.text), ...nearest(answer.nearest)]);
}

// Searches the sentences, and shows the matches on the map. `total` is the number of training sentences.
function find(total) {
  const asked = values(byId("find"));
  const filtered = Boolean(asked.query.trim() || asked.label);
  ask(byId("find"), "find", asked, (found) => {
    const { real, x } = map.points;
    const drawn = map.draw(found.rows, filtered, Boolean(asked.missed));
    const counts = Object.entries({ training: total, generated: x.length - real })
      .filter(([kind, all]) => all && asked[kind])
      .map(([kind, all]) => `${filtered ? `${counted(found[kind])} of ` : ""}${counted(all)} ${kind}`);
    let summary = counts.length ? `${counts.join(" and ")} sentences${filtered ? " match" : ""}.` : "No kind of sentence is ticked.";
    if (drawn.real < found.training) summary += ` The map has ${counted(drawn.real)} of those training sentences.`;
    if (drawn.real) summary += ` ${Math.round((100 * drawn.missed) / drawn.real)}% of the training points lie where none was generated.`;
    const link = ({ text, given, kind, label, place }) =>
      element("li", {}, element("button", { dir: "auto", onclick: () => map.choose(place) }, text), aside(kind, label, given && `for "${given}"`));
    return [note(summary), element("ul", {}, ...found.listed.map(link))];
  }, { scroll: false, onError: () => map.draw([], true, false) });
}

// After Back, the browser restores a slider's value without an input event.
function showSliders() {
  for (const output of document.querySelectorAll("output")) output.value = output.previousElementSibling.value;
}
for (const event of ["input", "pageshow"]) addEventListener(event, showSliders);

function describe(about) {
  byId("name").textContent = about.name;
  for (const [lacking, reason] of Object.entries(about.lacks)) {
    byId("lacks").append(element("li", {}, reason));
    for (const part of document.querySelectorAll(`[data-needs=${lacking}]`)) part.hidden = true;
  }
  for (const select of document.querySelectorAll("select")) {
    select.append(...about.labels.map((label) => new Option(label, label)));
  }
}

async function start() {
  const [bar, status] = byId("building").children;
  byId("find").addEventListener("submit", (event) => event.preventDefault());
  try {
    let about = await call("about");
    describe(about);
    restoreKept(about.folder);
    while (!about.ready) {
      if (about.failure) throw new Error(about.failure);
      [bar.value, status.textContent] = [about.share, `${about.doing}. The panels work already.`];
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      about = await call("about");
    }
    const built = new SentenceMap(await call("points"), about.labels, decodeAt);
    await built.start();
    map = built;
    let pause = null;
    byId("find").addEventListener("input", () => {
      clearTimeout(pause);
      pause = setTimeout(find, TYPING_PAUSE_MS, about.training);
    });
    find(about.training);
    byId("building").hidden = true;
  } catch (error) {
    restoreKept();
    bar.hidden = true;
    Object.assign(status, { className: "status error", textContent: error.message });
  }
}

showSliders();
start();
