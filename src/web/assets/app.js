// @ts-check
// Refreshing, the theme, keyboard shortcuts and confirmations. The pages work without it.

const REFRESH_MS = 3000;
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

/**
 * Swaps in the live regions of a fresh copy of the page, but none that is in use.
 * @returns {Promise<void>}
 */
async function refresh() {
  const response = await fetch(location.pathname + location.search);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(region.id);
    const selection = getSelection();
    const isSelected = selection?.isCollapsed === false && selection.containsNode(region, true);
    const inUse = region.contains(document.activeElement) || isSelected;
    if (next && !inUse && next.innerHTML !== region.innerHTML) region.replaceChildren(...next.childNodes);
  }
}

/** @returns {Promise<void>} */
async function keepFresh() {
  try {
    if (!document.hidden) await refresh();
    root.classList.remove("offline");
  } catch {
    root.classList.add("offline");
  }
  setTimeout(keepFresh, REFRESH_MS);
}
setTimeout(keepFresh, REFRESH_MS);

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
