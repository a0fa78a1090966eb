// What the server cannot do: times in the viewer's zone, countdowns, live refresh, and help with forms.
// Every page works without it.

const REFRESH_MS = 5000;
/** A broker that takes longer than this to refresh a page may hang. */
const PATIENCE_MS = 5000;
const DOUBLE_CLICK_MS = 2000;
const PREVIEW_PAUSE_MS = 200;
/** Marks a request that the viewer did not ask for, which does not keep the session alive. */
const BACKGROUND = { headers: { "X-Background": "1" } };
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @type {Record<string, Intl.DateTimeFormat>} */
const FORMATS = {
  full: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" }),
  weekday: new Intl.DateTimeFormat(undefined, {
    weekday: "short", year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit",
  }),
  second: new Intl.DateTimeFormat(undefined, { timeStyle: "medium" }),
  minute: new Intl.DateTimeFormat(undefined, { timeStyle: "short" }),
  day: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" }),
};
/** @type {[string, number][]} */
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

/** Countdowns follow the broker's clock, which the viewer's may not agree with. */
const clockLead = Number(document.body.dataset.now) - Date.now();

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} root
 * @returns {T[]}
 */
function all(selector, kind, root = document) {
  return [...root.querySelectorAll(selector)].flatMap((element) => (element instanceof kind ? [element] : []));
}

/** @param {number} ms @returns {string} */
function countdown(ms) {
  const seconds = Math.abs(Math.ceil(ms / 1000));
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "now";
  let rest = seconds;
  const parts = UNITS.slice(first, first + 2).flatMap(([unit, size]) => {
    const whole = Math.floor(rest / size);
    rest %= size;
    return whole > 0 ? [`${whole} ${unit}`] : [];
  });
  return ms > 0 ? `in ${parts.join(" ")}` : `${parts.join(" ")} ago`;
}

/** @param {string} selector */
function showTimes(selector = "time") {
  for (const time of all(selector, HTMLTimeElement)) {
    const moment = Date.parse(time.dateTime);
    if (Number.isNaN(moment)) continue;
    time.textContent = FORMATS[time.dataset.show ?? ""]?.format(moment) ?? countdown(moment - Date.now() - clockLead);
    time.title = time.dateTime;
  }
}

/** @param {Element} block @returns {boolean} */
function isInUse(block) {
  const selection = getSelection();
  const hasSelection = selection !== null && !selection.isCollapsed && selection.containsNode(block, true);
  return hasSelection || block.querySelector(":focus, input:checked") !== null;
}

/** What changes only when a page has become another, as that of a schedule that has fired. @param {Document} page */
function outline(page) {
  const buttons = all(".heading .button", HTMLAnchorElement, page).map((button) => button.getAttribute("href"));
  const banners = all("[data-banner]", HTMLElement, page).map((banner) => banner.textContent);
  return [...buttons, ...banners, ...all("[data-live]", HTMLElement, page).map((block) => block.id)].join();
}

/** Takes over all of a fresh page but the notice that it is out of date. @param {Document} fresh @param {Element} stale */
function become(fresh, stale) {
  fresh.getElementById(stale.id)?.replaceWith(stale);
  for (const part of ["main > .heading", "main > .blocks"]) {
    document.querySelector(part)?.replaceWith(fresh.querySelector(part) ?? "");
  }
  showTimes();
}

/** Replaces the live blocks with fresh ones, except where the viewer is at work. @param {Element} stale */
async function refresh(stale) {
  const response = await fetch(location.href, { ...BACKGROUND, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.redirected) return location.reload();
  if (!response.ok) throw new Error(response.status === 404 ? "this no longer exists" : `the broker answers ${response.status}`);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (outline(fresh) !== outline(document) && !all("main", HTMLElement).some(isInUse)) return become(fresh, stale);
  for (const block of all("[data-live]", HTMLElement)) {
    const next = fresh.getElementById(block.id);
    if (!next || isInUse(block)) continue;
    const scrolled = block.querySelector(".scroll")?.scrollLeft ?? 0;
    block.replaceWith(next);
    next.querySelector(".scroll")?.scrollTo(scrolled, 0);
  }
  showTimes();
}

/** @param {HTMLButtonElement} pause @param {HTMLElement} stale */
function keepLive(pause, stale) {
  let [paused, updated] = [false, new Date()];
  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume updates" : "Pause updates";
  });
  const step = async () => {
    try {
      if (!paused && !document.hidden) {
        await refresh(stale);
        [stale.hidden, updated] = [true, new Date()];
      }
    } catch (error) {
      const reason = error instanceof Error && error.name === "Error" ? error.message : "the broker does not answer";
      stale.textContent = `This page is out of date: ${reason}. It shows how things were at ${FORMATS.second?.format(updated)}.`;
      stale.hidden = false;
    }
    setTimeout(step, REFRESH_MS);
  };
  setTimeout(step, REFRESH_MS);
}

/** Hides the fields that belong to another choice. @param {HTMLFormElement} form */
function showChosenFields(form) {
  const values = new FormData(form);
  for (const field of all("[data-if]", HTMLElement, form)) {
    field.hidden = !field.dataset.is?.split(" ").includes(String(values.get(field.dataset.if ?? "")));
  }
}

/** Fills an output with the server's view of the fields that it is for. @param {HTMLOutputElement} output */
function preview(output) {
  const inputs = [...output.htmlFor].flatMap((id) => all(`#${id}`, HTMLInputElement));
  const address = () => `${output.dataset.preview}?${new URLSearchParams(inputs.map((it) => [it.name, it.value]))}`;
  const update = async () => {
    const asked = address();
    const response = await fetch(asked);
    const html = await response.text();
    if (!response.ok || response.redirected || asked !== address()) return;
    output.replaceChildren(...new DOMParser().parseFromString(html, "text/html").body.childNodes);
    showTimes();
  };
  let timer = setTimeout(update);
  for (const input of inputs) {
    input.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(update, PREVIEW_PAUSE_MS);
    });
  }
}

/** A form without a zone means UTC. This gives it the viewer's, and the same moment in that. @param {HTMLFormElement} form */
function useOwnZone(form) {
  const [zone] = all("input[name=timezone]", HTMLInputElement, form);
  if (!zone || zone.value) return;
  zone.value = ZONE;
  for (const input of all("input[type=datetime-local]", HTMLInputElement, form).filter((it) => it.value)) {
    input.valueAsNumber -= new Date(input.valueAsNumber).getTimezoneOffset() * 60_000;
  }
}

// The server acts once in any case. But a second request would hide the answer to a first that ends the session.
let lastSent = -Infinity;
document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement) || event.target.method !== "post") return;
  if (event.timeStamp - lastSent < DOUBLE_CLICK_MS) event.preventDefault();
  else lastSent = event.timeStamp;
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement) || !target.form) return;
  if (target instanceof HTMLInputElement && "pickAll" in target.dataset) {
    for (const box of all("input[name=pick]", HTMLInputElement, target.form)) box.checked = target.checked;
  }
  showChosenFields(target.form);
});

showTimes();
setInterval(showTimes, 1000, "time[data-show=countdown]");
for (const label of all("[data-zone]", HTMLElement)) label.textContent = ZONE;
all("form[data-fresh]", HTMLFormElement).forEach(useOwnZone);
all("form", HTMLFormElement).forEach(showChosenFields);
all("output[data-preview]", HTMLOutputElement).forEach(preview);
for (const nav of all(".rail nav", HTMLElement)) {
  nav.scrollLeft = (all("[aria-current]", HTMLElement, nav)[0]?.offsetLeft ?? 0) - nav.clientWidth / 3;
}
const [pause] = all("#pause", HTMLButtonElement);
const [stale] = all("#stale", HTMLElement);
if (pause && stale && document.querySelector("[data-live]")) keepLive(pause, stale);
