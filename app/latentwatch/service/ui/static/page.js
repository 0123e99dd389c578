"use strict";
// Draw the charts, and keep the live page up to date. The server renders all of the page's text.

const REFRESH_MS = 5000;
const main = document.querySelector("main");
const served = new WeakMap([...main.children].map((section) => [section, contentOf(section)]));
let loading;
let isLoggedOut = false;

function loadLibrary() {
  loading ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    Object.assign(script, { src: document.getElementById("library").dataset.source, onload: resolve });
    script.onerror = () => {
      loading = undefined;
      reject(new Error("cannot load the plotting library"));
    };
    document.head.append(script);
  });
  return loading;
}

async function draw() {
  // A hidden chart is drawn when it is first shown, so that a long page opens quickly.
  const charts = [...main.querySelectorAll(".chart")].filter((one) => one.offsetWidth && !one.closest("details:not([open])"));
  if (charts.length && !window.Plotly) await loadLibrary();
  const theme = getComputedStyle(document.documentElement);
  const colour = (key, value) => (key.endsWith("color") ? theme.getPropertyValue(value).trim() : value);
  for (const chart of charts) {
    const wanted = theme.getPropertyValue("--card") + chart.dataset.figure;
    if (chart.drawn === wanted) continue;
    chart.drawn = wanted;
    const figure = JSON.parse(chart.dataset.figure, colour);
    await Plotly.react(chart, figure.data, figure.layout, { displayModeBar: false, responsive: true, showTips: false });
  }
}

// Replace only the sections that have changed, so that a zoom or a selection is kept. A question that is open does not
// change either, so that nobody confirms what they have not read.
function show(page) {
  document.title = page.title;
  const before = new Map([...main.children].map((section) => [section.id, section]));
  const charts = new Map([...main.querySelectorAll(".chart")].map((chart) => [chart.id, chart]));
  const sections = [...page.querySelector("main").children].map((section) => {
    const old = before.get(section.id);
    const content = contentOf(section);
    if (old && (served.get(old) === content || isInUse(old))) {
      for (const counter of section.querySelectorAll(".counter")) document.getElementById(counter.id).replaceWith(counter);
      return old;
    }
    served.set(section, content);
    for (const details of section.querySelectorAll("details[id]")) {
      details.open = document.getElementById(details.id)?.open ?? details.open;
    }
    for (const control of section.querySelectorAll(".control[id]")) {
      control.querySelector("output").value = document.getElementById(control.id)?.querySelector("output").value ?? "";
    }
    for (const chart of section.querySelectorAll(".chart")) {
      const drawn = charts.get(chart.id);
      if (!drawn) continue;
      drawn.dataset.figure = chart.dataset.figure;
      drawn.ariaLabel = chart.ariaLabel;
      chart.replaceWith(drawn);
    }
    return section;
  });
  for (const section of before.values()) if (!sections.includes(section)) section.remove();
  sections.forEach((section, position) => {
    if (main.children[position] !== section) main.insertBefore(section, main.children[position] ?? null);
  });
  for (const chart of charts.values()) if (!chart.isConnected && chart.drawn) Plotly.purge(chart);
}

// A counter changes at every refresh, so it is replaced by itself and does not count as content.
function contentOf(section) {
  const copy = section.cloneNode(true);
  for (const counter of copy.querySelectorAll(".counter")) counter.textContent = "";
  return copy.outerHTML;
}

function isInUse(section) {
  return Boolean(section.querySelector(".question[open], input:focus"));
}

// Build the URL without credentials, because fetch refuses a URL that has them. The browser sends them by itself.
function request(path, options = {}) {
  const url = new URL(path, location.origin + location.pathname);
  return fetch(url, { ...options, cache: "no-store", signal: AbortSignal.timeout(3 * REFRESH_MS) });
}

async function refresh() {
  let page, status;
  try {
    const reply = await request(location.search);
    status = reply.status;
    page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    // The lines below report this, in the same way as an error page from a proxy.
  }
  const isOurs = Boolean(page?.body.hasAttribute("data-live"));
  isLoggedOut = status === 401 || status === 403;
  document.getElementById("logged-out").hidden = !isLoggedOut;
  document.getElementById("offline").hidden = isOurs || isLoggedOut;
  if (isOurs) show(page);
  await draw();
}

async function keepRefreshing() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    // Each further request would make the browser ask for a login.
    if (!isLoggedOut) setTimeout(keepRefreshing, REFRESH_MS);
  }
}

// Make the request that a button names. Throw an error with the service's own words if it is refused.
async function send({ method, path, body }, token) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token.trim()}` }) };
  const reply = await request(path, { method, body, headers }).catch(() => {
    throw new Error("the service does not answer");
  });
  if (reply.status === 403 && !token) {
    token = prompt("This needs an admin token:");
    if (token) return send({ method, path, body }, token);
  }
  if (!reply.ok) throw new Error((await reply.json().catch(() => ({}))).error ?? `the status is ${reply.status}`);
}

// The next page that the server renders has the confirmation, in the place of the button.
async function press(button) {
  const control = button.closest(".control");
  let refusal = "";
  button.disabled = true;
  try {
    if (button.dataset.method) await send(button.dataset);
  } catch (error) {
    refusal = `That did not work: ${error.message}`;
  }
  button.disabled = false;
  button.closest(".question")?.removeAttribute("open");
  (document.getElementById(control.id) ?? control).querySelector("output").value = refusal;
  await refresh();
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
main.addEventListener("toggle", draw, true);
addEventListener("hashchange", () => {
  document.querySelector("details:target")?.setAttribute("open", "");
  draw();
});
draw();
if (document.body.hasAttribute("data-live")) {
  main.addEventListener("click", ({ target }) => target.matches(".control button") && press(target));
  document.addEventListener("visibilitychange", () => document.hidden || isLoggedOut || refresh());
  setTimeout(keepRefreshing, REFRESH_MS);
}
