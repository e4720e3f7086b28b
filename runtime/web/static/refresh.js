// Fetches this screen again every two seconds, and changes only what differs, so that focus and clicks survive.
const PAUSE_MS = 2000;
const PATIENCE_MS = 10000;

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const isAlike = shown.cloneNode().isEqualNode(fresh.cloneNode()) && shown.childNodes.length === fresh.childNodes.length;
  if (!isAlike) return shown.replaceWith(fresh);
  [...fresh.childNodes].forEach((child, index) => patch(shown.childNodes[index], child));
}

async function refresh() {
  let fresh = null;
  try {
    const answer = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.ok) fresh = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
  } catch {
    // The banner says so.
  }
  if (fresh) patch(document.querySelector("main"), fresh);
  document.getElementById("away").hidden = Boolean(fresh);
  setTimeout(refresh, PAUSE_MS);
}

if (document.querySelector("main[data-live]")) setTimeout(refresh, PAUSE_MS);
