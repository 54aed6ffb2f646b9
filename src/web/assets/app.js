// @ts-check
// Refreshing, the theme, keyboard shortcuts and confirmations. The pages work without it.

const REFRESH_MS = 3000;
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

let freshAt = new Date();

/**
 * Replaces a region's content, unless its text is selected. What had the focus keeps it.
 * @param {Element} region
 * @param {Element} next
 * @returns {void}
 */
function swap(region, next) {
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && selection.containsNode(region, true);
  if (isSelected || next.innerHTML === region.innerHTML) return;
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const form = focused?.closest("form")?.getAttribute("action");
  region.replaceChildren(...next.childNodes);
  for (const control of region.querySelectorAll("a, button")) {
    const isTwin = control.isEqualNode(focused) && control.closest("form")?.getAttribute("action") === form;
    if (isTwin && control instanceof HTMLElement) {
      control.focus({ preventScroll: true });
      break;
    }
  }
}

/**
 * Swaps in the live regions of a fresh copy of the page.
 * @returns {Promise<string | undefined>} Why the content is not fresh, if it is not.
 */
async function refresh() {
  // An address with a login in it cannot be fetched.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { headers: { "x-refresh": "1" }, signal: AbortSignal.timeout(20_000) });
  if (response.status === 401 || response.status === 403) return "The token has changed. Reload to sign in.";
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const showsFailure = document.getElementById("failure") !== null;
  // The failure of a button stays in view. That of a server goes when the server is back.
  if (response.ok && document.querySelector("#failure[data-passing]")) location.replace(address);
  for (const region of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(region.id);
    if (next && (region.id !== "content" || (response.ok && !showsFailure))) swap(region, next);
  }
  if (response.ok || showsFailure || !document.querySelector("#content[data-live]")) return undefined;
  return fresh.getElementById("failure")?.textContent ?? `The answer was ${response.status}.`;
}

/** @returns {Promise<void>} */
async function keepFresh() {
  if (!document.hidden) {
    const problem = await refresh().catch(() => "This worker is not answering.");
    const notice = document.getElementById("stale");
    if (!problem) freshAt = new Date();
    root.classList.toggle("stale", problem !== undefined);
    if (notice) {
      notice.hidden = !problem;
      notice.textContent = `This page is stale: it is from ${freshAt.toISOString().slice(11, 19)} UTC. ${problem ?? ""}`;
    }
  }
  setTimeout(keepFresh, REFRESH_MS);
}
setTimeout(keepFresh, REFRESH_MS);

// Back may bring a page as it was, with a letter that has gone since.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});

addEventListener("click", ({ target }) => {
  if (!(target instanceof Element) || target.id !== "theme") return;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});

addEventListener("submit", (event) => {
  const question = event.submitter?.closest("[data-confirm]")?.getAttribute("data-confirm");
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const search = document.querySelector("input[type=search]");
  const section = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (event.key === "/" && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  } else if (section instanceof HTMLElement) {
    section.click();
  }
});
