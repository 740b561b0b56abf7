// The panels beside the map, and the start of the page.

import { byId, call, element, inPanel } from "./dom.js";
import { SentenceMap } from "./map.js";

let map = null;

const written = (text) => element("p", { className: "written", dir: "auto" }, text);
const aside = (...parts) => element("small", {}, ` ${parts.filter(Boolean).join(", ")}`);
const show = (panel, ...parts) => panel.querySelector(".result").replaceChildren(...parts);

function list(title, items) {
  const rows = items.map((parts) => element("li", { dir: "auto" }, ...parts));
  return rows.length ? [element("h3", {}, title), element("ul", {}, ...rows)] : [];
}

function nearest(rows) {
  return list("Nearest training sentences", rows.map((row) => [row.text, aside(row.similarity.toFixed(2), row.label)]));
}

function decodeAt([x, y]) {
  const panel = byId("clicked");
  inPanel(panel, call("decode", { x, y }), (answer) => show(panel, written(answer.text), ...nearest(answer.nearest)));
}

function onSubmit(id, more, respond) {
  const form = byId(id);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    inPanel(form, call(id, { ...Object.fromEntries(new FormData(form)), ...more }), (answer) => respond(form, answer));
  });
}

onSubmit("read", {}, (form, answer) => {
  const similarity = element("p", { className: "note" }, `Its reconstruction, with a similarity of ${answer.similarity.toFixed(2)} (1 is the same vector).`);
  const variants = answer.paraphrases.length ? answer.paraphrases : ["None was found. Raise the distance."];
  show(form, written(answer.text), similarity, ...list("Paraphrases", variants.map((text) => [text])), ...nearest(answer.nearest.slice(0, 3)));
  if (answer.place) map?.mark(answer.place);
});

onSubmit("between", {}, (form, { texts, places }) => {
  const slide = Object.assign(byId("slide"), { disabled: false, max: texts.length - 1 });
  slide.oninput = () => {
    show(form, written(texts[slide.value]));
    if (places[0]) map?.mark(places[slide.value], places);
  };
  slide.oninput();
  slide.focus();
});

const kept = new Set();

function keepable(row) {
  const box = element("input", { type: "checkbox", checked: kept.has(row) });
  box.onchange = () => {
    kept[box.checked ? "add" : "delete"](row);
    countKept();
  };
  return element("label", { dir: "auto" }, box, ` ${row.text}`, aside(row.label));
}

function countKept() {
  byId("kept").firstElementChild.textContent = `${kept.size} kept. Tick the good ones; earlier ones are listed here.`;
  byId("download").disabled = !kept.size;
}

onSubmit("sample", { count: 10 }, (form, { rows }) => {
  byId("kept").lastElementChild.replaceChildren(...[...kept].map(keepable));
  show(form, ...rows.map(keepable));
});

byId("download").onclick = () =>
  inPanel(byId("sample"), call("csv", [...kept]), (file) => {
    element("a", { href: URL.createObjectURL(file), download: "samples.csv" }).click();
  });

for (const output of document.querySelectorAll("output")) {
  const slider = output.previousElementSibling;
  slider.oninput = () => (output.value = slider.value);
  slider.oninput();
}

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
  try {
    let about = await call("about");
    describe(about);
    while (!about.ready) {
      if (about.error) throw new Error(about.error);
      [bar.value, status.textContent] = [about.share, `${about.doing}. The panels work already.`];
      await new Promise((resolve) => setTimeout(resolve, 400));
      about = await call("about");
    }
    const built = new SentenceMap(await call("points"), about.labels, decodeAt);
    await built.start();
    map = built;
    byId("building").hidden = true;
  } catch (error) {
    bar.hidden = true;
    Object.assign(status, { className: "status error", textContent: error.message });
  }
}

countKept();
start();
