// Building elements and calling the server. Text always goes in as text nodes, never as markup.

const TOKEN = new URLSearchParams(location.search).get("token") ?? "";
const NO_ANSWER = "The server does not answer. Is nlo explore still running?";

export const byId = (id) => document.getElementById(id);
export const counted = (number) => number.toLocaleString("en");
export const aside = (...parts) => element("small", {}, ` ${parts.filter(Boolean).join(", ")}`);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Yields the server's answers as they arrive. Each is a line of JSON, and only a search by edits has more than one.
async function* answers(path, body, signal) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(TOKEN)}`, "Content-Type": "application/json" };
  const lost = () => Promise.reject(new Error(NO_ANSWER));
  const response = await fetch(`api/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal }).catch(lost);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", done = false, value; !done; ) {
    ({ done, value = "\n" } = await reader.read().catch(lost));
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const answer of lines.filter(Boolean).map((line) => JSON.parse(line))) {
      if (answer.error) throw new Error(answer.error);
      yield answer;
    }
  }
}

export const call = async (path) => (await answers(path).next()).value;

const requests = new WeakMap();

// Ends the panel's request if it has one, says so, and leaves the result that it has so far.
export function stop(panel) {
  if (!panel.querySelector(".status progress")) return;
  requests.get(panel).abort();
  panel.querySelector(".status").replaceChildren("Stopped before the end.");
}

export function clear(panel) {
  requests.get(panel)?.abort();
  for (const part of panel.querySelectorAll(".status, .result")) part.replaceChildren();
}

// Calls the server in place of the panel's earlier request. `render` gives the elements that show an answer.
// The panel only ever holds this request's progress, result or error, and is scrolled into view for it.
// `onError` takes away whatever an earlier answer has put outside the panel.
export async function ask(panel, path, body, render, { scroll = true, onError } = {}) {
  const [status, result] = [".status", ".result"].map((part) => panel.querySelector(part));
  const request = new AbortController();
  clear(panel);
  requests.set(panel, request);
  status.append(element("progress", { ariaLabel: "Working" }));
  try {
    for await (const answer of answers(path, body, request.signal)) {
      if (request.signal.aborted) return;
      const first = !result.hasChildNodes();
      const warning = answer.warning ? [element("p", { className: "warning" }, answer.warning)] : [];
      result.replaceChildren(...warning, ...render(answer));
      if (first && scroll) panel.scrollIntoView({ block: "nearest" });
    }
    if (!request.signal.aborted) status.replaceChildren();
  } catch (error) {
    if (request.signal.aborted) return;
    onError?.();
    result.replaceChildren();
    status.replaceChildren(element("span", { className: "error" }, error.message));
    if (scroll) status.scrollIntoView({ block: "nearest" });
  }
}
