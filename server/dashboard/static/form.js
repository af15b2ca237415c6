// What script adds to the form for a new run: line numbers, a memory for Back, and signing in
// again without leaving it, so that a chosen file stays chosen.

const MOST_NUMBERED_LINES = 5000;
const LEAST_ROWS = 17;
const REMEMBER_MILLISECONDS = 500; // Safari refuses to write the history much more often

const form = document.getElementById("new");
const text = document.getElementById("source");
const gutter = text.previousElementSibling;
const signIn = document.getElementById("sign-in");
const inputs = [...form.querySelectorAll("textarea, select, input[name]:not([type=hidden])")];

function numberLines() {
  const lines = Math.min(text.value.split("\n").length, MOST_NUMBERED_LINES);
  text.rows = Math.max(lines + 1, LEAST_ROWS);
  while (gutter.children.length > lines) gutter.lastElementChild.remove();
  for (let n = gutter.children.length + 1; n <= lines; n++) {
    gutter.appendChild(document.createElement("span")).textContent = n;
  }
}

function selectFault() {
  const before = text.value.split("\n").slice(0, text.dataset.line - 1);
  const start = before.reduce((sum, line) => sum + line.length + 1, Math.max(text.dataset.column - 1, 0));
  text.focus({ preventScroll: true });
  text.setSelectionRange(start, start + Number(text.dataset.width));
  const fault = gutter.querySelector(".fault");
  if (fault) text.parentElement.scrollTop = fault.offsetTop - gutter.offsetTop - 120;
}

// Not every browser restores the fields of a page that it may not store.
function remember() {
  const valueOf = (input) =>
    input.type === "file" ? [...input.files] : input.type === "checkbox" ? input.checked : input.value;
  history.replaceState(Object.fromEntries(inputs.map((input) => [input.name, valueOf(input)])), "");
}

function recall(input, value) {
  if (input.type === "file") {
    const chosen = new DataTransfer();
    value.forEach((file) => chosen.items.add(file));
    input.files = chosen.files;
  } else {
    input[input.type === "checkbox" ? "checked" : "value"] = value;
  }
}

// The sign-in page sends on whoever is signed in, as does the right token.
async function isSignedIn() {
  const token = signIn.querySelector("input").value;
  const options = token ? { method: "POST", body: new URLSearchParams({ token }) } : {};
  try {
    return (await fetch("/sign-in", { ...options, redirect: "manual" })).type === "opaqueredirect";
  } catch {
    return true; // the browser will say what is wrong
  }
}

let isCleared = false;

async function submitSignedIn(event) {
  if (isCleared) return;
  event.preventDefault();
  if (await isSignedIn()) {
    isCleared = true;
    form.requestSubmit(event.submitter);
    isCleared = false;
  } else {
    const token = signIn.querySelector("input");
    signIn.querySelector("small").hidden = !token.value;
    signIn.hidden = false;
    token.select();
    token.focus();
  }
}

for (const input of inputs) {
  if (history.state && input.name in history.state) recall(input, history.state[input.name]);
}
if (text.dataset.line) selectFault();
text.addEventListener("input", () => {
  gutter.querySelector(".fault")?.classList.remove("fault");
  numberLines();
});

let waiting;
form.addEventListener("input", () => {
  clearTimeout(waiting);
  waiting = setTimeout(remember, REMEMBER_MILLISECONDS);
});
form.addEventListener("change", remember);
form.addEventListener("submit", () => {
  clearTimeout(waiting);
  remember();
});
if (signIn) form.addEventListener("submit", submitSignedIn);

addEventListener("pageshow", (event) => {
  numberLines();
  // A page that comes back whole is a new showing, whose submission makes a new run.
  if (event.persisted) form.elements.nonce.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
});
