// The server sends the page's body again and again, and it is updated in place.
const main = document.querySelector("main");
let dragging = false;

function shape(element) {
  return element.classList[0] ?? element.tagName;
}

function update(old, fresh) {
  // Zoomed plots hold still, or their data would slide out of view. All else goes on.
  if (old.matches(".plots") && (zooms.size || dragging)) return;
  if (old.matches(".plot")) {
    old.style.height = fresh.style.height;
    old.figure = figureOf(fresh);
    if (old.layout) draw(old);
  } else if (old.matches("main, .group, .table, .figure")) {
    old.className = fresh.className;
    updateChildren(old, fresh);
  } else if (!old.isEqualNode(fresh)) {
    old.replaceWith(fresh);
  }
}

function updateChildren(old, fresh) {
  const [before, after] = [[...old.children], [...fresh.children]];
  if (before.map(shape).join() === after.map(shape).join()) {
    return before.forEach((child, index) => update(child, after[index]));
  }
  for (const element of old.querySelectorAll(".plot")) {
    Plotly.purge(element);
    scrolled.unobserve(element);
  }
  old.replaceChildren(...after);
  drawAll(old);
}

async function refresh() {
  try {
    const response = await fetch("view", { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = document.createElement("main");
    fresh.innerHTML = await response.text();
    update(main, fresh);
    document.body.classList.remove("stale");
    document.title = main.querySelector(".verdict strong").textContent;
  } catch {
    document.body.classList.add("stale");
    document.title = "Out of date";
  }
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, 1000);
}

main.addEventListener("pointerdown", (event) => (dragging = !!event.target.closest(".plot")));
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (dragging = false));
wayBack.querySelector("span").textContent = "The plots are paused.";
wayBack.querySelector("button").textContent = "Back to live";
setTimeout(keepRefreshing, 500);
