// What script adds to the pages: live regions and copying.

const POLL_MILLISECONDS = 1500;

document.documentElement.classList.add("has-script");

// Unlike DOMParser, this needs no exception from the policy on trusted types.
function fetchThisPage() {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", location.href);
    request.responseType = "document";
    request.timeout = 30000;
    request.onloadend = () => resolve(request);
    request.send();
  });
}

function replaceRegion(region, fresh) {
  const focused = region.contains(document.activeElement) && document.activeElement.href;
  const scrolled = [...region.querySelectorAll(".scrolls")].map((part) => part.scrollLeft);
  region.replaceChildren(...fresh.childNodes);
  region.querySelectorAll(".scrolls").forEach((part, n) => (part.scrollLeft = scrolled[n] ?? 0));
  [...region.querySelectorAll("a")].find((a) => a.href === focused)?.focus({ preventScroll: true });
}

// Each region marked `data-live` follows the server's. One marked `data-reloads` reloads the page
// once the server no longer marks it, as when a run has ended.
async function refresh(regions) {
  const reply = await fetchThisPage();
  if ([401, 404].includes(reply.status)) return location.reload(); // signed out, or deleted
  const isUp = reply.status === 200;
  document.getElementById("offline").textContent = isUp ? "" : "The service does not answer. Retrying…";
  for (const region of isUp ? regions : []) {
    const fresh = reply.response.getElementById(region.id);
    if ("reloads" in region.dataset && !fresh?.hasAttribute("data-reloads")) return location.reload();
    const selection = getSelection();
    const inUse = region.matches(":active") || (!selection.isCollapsed && selection.containsNode(region, true));
    if (fresh && !inUse && !fresh.isEqualNode(region)) replaceRegion(region, fresh);
  }
}

async function keepLive(regions) {
  for (let taken = 0; regions.length; ) {
    // A page that is slow to make, such as that of a huge batch, is asked for less often.
    await new Promise((resolve) => setTimeout(resolve, Math.max(POLL_MILLISECONDS, 4 * taken)));
    const started = performance.now();
    if (!document.hidden) await refresh(regions);
    taken = performance.now() - started;
  }
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(source); // there is no clipboard API over plain HTTP
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", () => copy(button));
}
keepLive([...document.querySelectorAll("[data-live]")]);
