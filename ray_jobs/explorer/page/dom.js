// Building elements and calling the server. Text always goes in as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export async function call(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server does not answer. Is nlo explore still running?");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return path === "csv" ? response.blob() : response.json();
}

const latest = new WeakMap();

// Shows progress and any error in the panel. An answer that a newer request has overtaken is dropped.
export async function inPanel(panel, request, show) {
  const status = panel.querySelector(".status");
  latest.set(panel, request);
  status.classList.remove("error");
  status.replaceChildren(element("progress", { ariaLabel: "Working" }));
  try {
    const answer = await request;
    if (latest.get(panel) !== request) return;
    status.replaceChildren();
    show(answer);
  } catch (error) {
    if (latest.get(panel) !== request) return;
    status.classList.add("error");
    status.replaceChildren(error.message);
  }
}
