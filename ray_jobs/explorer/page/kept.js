// The samples that the user has ticked. They stay in the browser's storage, so they outlast the page and the server.

import { aside, byId, element } from "./dom.js";

// As in nlo_core/corpus/spreadsheets.py, an apostrophe keeps a spreadsheet from running a cell as a formula.
const FORMULA = /^'*[=+\-@\uff1d\uff0b\uff0d\uff20]/;
const NUMBER = /^[+-]\d+(\.\d+)?$/;
const inert = (text) => (FORMULA.test(text) && !NUMBER.test(text) ? `'${text}` : text);
const quoted = (cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);

const LATEST_KEY = "latest run";

let storageKey = null;
// Each sample is held as its JSON, so that equal samples are one.
let kept = new Set();
const rows = () => [...kept].map((sample) => JSON.parse(sample));

export function keepable({ text, label }) {
  const value = JSON.stringify({ text, label });
  const box = element("input", { type: "checkbox", className: "keep", value, checked: kept.has(value) });
  box.onchange = () => {
    kept[box.checked ? "add" : "delete"](value);
    // A row that is unticked in the list itself stays there for now, so that a slip can be undone.
    show({ relist: !byId("kept").contains(box) });
    store();
  };
  return element("label", { dir: "auto" }, box, ` ${text}`, aside(label));
}

// Shows what was kept for this run, now and whenever another tab changes it.
// With no folder, as when a new server refuses the old token, it is the run that this browser last had here.
export function restoreKept(folder) {
  if (storageKey) return;
  withStorage(() => (folder ? localStorage.setItem(LATEST_KEY, folder) : (folder = localStorage.getItem(LATEST_KEY))));
  if (!folder) return;
  storageKey = `kept from ${folder}`;
  const restore = () => {
    withStorage(() => (kept = new Set(JSON.parse(localStorage.getItem(storageKey)))));
    show({ relist: true });
  };
  for (const event of ["storage", "pageshow"]) addEventListener(event, restore);
  restore();
  byId("keeping").hidden = false;
}

function store() {
  withStorage(() => localStorage.setItem(storageKey, JSON.stringify([...kept])));
}

function withStorage(use) {
  try {
    use();
  } catch {
    byId("unsaved").hidden = false;
  }
}

function show({ relist }) {
  const [summary, list] = byId("kept").children;
  summary.textContent = `${kept.size} kept`;
  if (relist) list.replaceChildren(...rows().map(keepable));
  for (const box of document.querySelectorAll(".keep")) box.checked = kept.has(box.value);
  for (const id of ["download", "clear"]) byId(id).disabled = !kept.size;
}

// The rows stay in the open list for now, unticked, so that this can be undone too.
byId("clear").onclick = () => {
  kept.clear();
  show({ relist: false });
  byId("kept").open = true;
  store();
};

byId("download").onclick = () => {
  const columns = rows().some((row) => row.label) ? ["text", "label"] : ["text"];
  const table = [columns, ...rows().map((row) => columns.map((column) => inert(row[column] ?? "")))];
  const lines = table.map((cells) => `${cells.map(quoted).join(",")}\r\n`);
  // Without the byte-order mark, Excel takes another encoding.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  element("a", { href, download: "samples.csv" }).click();
};
