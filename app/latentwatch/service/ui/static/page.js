"use strict";
// Draw the charts, and keep the live page up to date. The server renders all of the page's text.

const REFRESH_MS = 5000;
const main = document.querySelector("main");
const served = new WeakMap([...main.children].map((section) => [section, section.outerHTML]));
let loading;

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
  const charts = main.querySelectorAll(".chart");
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

// Replace only the sections that have changed, so that a zoom or a selection is kept.
function show(page) {
  document.title = page.title;
  const before = new Map([...main.children].map((section) => [section.id, section]));
  const charts = new Map([...main.querySelectorAll(".chart")].map((chart) => [chart.id, chart]));
  const sections = [...page.querySelector("main").children].map((section) => {
    const old = before.get(section.id);
    if (old && served.get(old) === section.outerHTML) return old;
    served.set(section, section.outerHTML);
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

// Build the URL without credentials, because fetch refuses a URL that has them. The browser sends them by itself.
function request(path, options = {}) {
  const url = new URL(path, location.origin + location.pathname);
  return fetch(url, { ...options, cache: "no-store", signal: AbortSignal.timeout(3 * REFRESH_MS) });
}

async function refresh() {
  let page;
  try {
    page = new DOMParser().parseFromString(await (await request(location.search)).text(), "text/html");
  } catch {
    // The lines below report this, in the same way as an error page from a proxy.
  }
  const isOurs = Boolean(page?.body.hasAttribute("data-live"));
  document.getElementById("offline").hidden = isOurs;
  if (isOurs) show(page);
  await draw();
}

async function keepRefreshing() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(keepRefreshing, REFRESH_MS);
  }
}

async function silence(monitor, length, token) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token.trim()}` }) };
  const options = length ? { method: "PUT", body: JSON.stringify({ for: length }) } : { method: "DELETE" };
  const reply = await request(`v1/monitors/${monitor}/silence`, { ...options, headers });
  if (reply.status === 403 && !token) {
    token = prompt("Enter an admin token to change the silence:");
    return token && silence(monitor, length, token);
  }
  if (!reply.ok) throw new Error((await reply.json()).error);
  await refresh();
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
if (document.body.hasAttribute("data-live")) {
  main.addEventListener("click", ({ target: { dataset } }) => {
    if ("silence" in dataset) silence(dataset.monitor, dataset.silence).catch((error) => alert(error.message));
  });
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  setTimeout(keepRefreshing, REFRESH_MS);
}
