const pointer = byId("pointer");

// Beside a point of the window, on the side that has room.
function showPointer(text, x, y) {
  pointer.hidden = false;
  pointer.textContent = text;
  pointer.style.left = "0"; // near the edge it would wrap before it is measured
  const beside = (at, length, room) => Math.max(4, at + 14 + length < room ? at + 14 : at - 14 - length);
  pointer.style.left = `${scrollX + beside(x, pointer.offsetWidth, document.documentElement.clientWidth)}px`;
  pointer.style.top = `${scrollY + beside(y, pointer.offsetHeight, innerHeight)}px`;
}

function hidePointer() {
  pointer.hidden = true;
}

addEventListener("pointerdown", hidePointer);
addEventListener("keydown", (event) => event.key === "Escape" && hidePointer());
for (const bar of document.querySelectorAll("[data-about]")) {
  bar.onpointermove = (event) => showPointer(bar.dataset.about, event.clientX, event.clientY);
  bar.onfocus = () => {
    const frame = bar.getBoundingClientRect();
    showPointer(bar.dataset.about, frame.left + frame.width / 2, frame.bottom - 8);
  };
  bar.onpointerleave = bar.onblur = hidePointer;
}
