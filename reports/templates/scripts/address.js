// The address holds what the page shows, as in #ops?filter=conv&op=head/matmul, so Back and copied links bring it back.
const views = []; // each shows its part of the settings
const finders = {}; // for a place, the part of it that the settings name
const hasHistory = location.protocol !== "about:"; // a notebook's frame would share the notebook's
let settings = new URLSearchParams();

function parsed(hash) {
  const [, place, query] = hash.match(/^#?([^?]*)\??(.*)/s);
  return [place, new URLSearchParams(query)];
}

function addressOf(place, wanted) {
  const query = String(new URLSearchParams(wanted)).replaceAll("%2F", "/");
  return `#${place}${query && `?${query}`}`;
}

function record(method, state, hash) {
  if (hasHistory) history[method](state, "", hash);
}

// For a control, which adds no step to the history.
function changeSettings(place, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") settings.delete(name);
    else settings.set(name, value);
  }
  record("replaceState", {}, addressOf(place, settings));
}

function reveal(place) {
  const target = finders[place]?.() ?? byId(place);
  if (!target) return;
  if (!target.matches("button")) target.tabIndex = -1;
  (target.closest("section:has(.entry)") ?? target).scrollIntoView();
  target.focus();
}

// A link with settings replaces those of its place's controls, and leaves the others.
function follow(hash) {
  const [place, wanted] = parsed(hash);
  record("replaceState", { focus: (document.activeElement.id ||= `left-${Date.now()}`) });
  settings.delete("op");
  if (String(wanted)) {
    for (const input of byId(place).querySelectorAll("[name]")) settings.delete(input.name);
    wanted.forEach((value, name) => settings.set(name, value));
    views.forEach((show) => show());
  }
  record("pushState", {}, addressOf(place, settings));
  reveal(place);
}

// For an entry of the history that has been seen before, the browser restores how far it was scrolled.
function openAddress() {
  const [place, wanted] = parsed(location.hash);
  settings = wanted;
  views.forEach((show) => show());
  if (!history.state) {
    reveal(place);
    record("replaceState", {});
  } else {
    const left = byId(history.state.focus) ?? byId(place) ?? document.body;
    if (left.tabIndex < 0) left.tabIndex = -1;
    left.focus({ preventScroll: true });
  }
}

addEventListener("popstate", openAddress);
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow(link.getAttribute("href"));
});
