// Users' text reaches the page only as text nodes, never as markup.
function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function readSteps(figure) {
  return [...figure.querySelectorAll("li")].map((row) => ({
    row,
    lane: Number(row.style.getPropertyValue("--lane")),
    open: "open" in row.dataset,
    own: row.dataset.own,
    replica: row.dataset.replica,
    from: row.dataset.from,
    aside: row.querySelector("small"),
  }));
}

// A transaction's `last` is the step that ends it, or one past the end if none does.
function transactionsOf(steps) {
  const all = [];
  const current = new Map();
  steps.forEach(({ lane, open }, index) => {
    if (open && !current.has(lane)) {
      all.push({ lane, first: index, last: steps.length });
      current.set(lane, all.at(-1));
    } else if (!open && current.has(lane)) {
      current.get(lane).last = index;
      current.delete(lane);
    }
  });
  return all;
}

// Each row holds its own pieces of the drawing, so they follow it to any width or printed page.
function draw({ lanes, steps, transactions }) {
  function piece(index, className, lane, lastLane = lane) {
    const made = element("i", { className });
    // In print, Chromium misplaces a positioned piece that stands directly in a grid.
    const track = element("span", { className: "track" }, made);
    track.style.gridColumn = `${lane + 2} / ${lastLane + 3}`;
    steps[index].row.append(track);
    return made;
  }
  steps.forEach((_, index) => lanes.forEach((_, lane) => piece(index, "rail", lane)));
  for (const { lane, first, last } of transactions) {
    for (let index = first; index <= Math.min(last, steps.length - 1); index++) {
      const band = piece(index, "band", lane);
      band.classList.toggle("opens", index === first);
      band.classList.toggle("closes", index === last);
    }
  }
  // An arrow runs between two rows and down a rail, so that it crosses no text.
  steps.forEach(({ lane, from }, index) => {
    if (from === undefined) return;
    const source = steps[from].lane;
    piece(from, "arrow tail", source);
    if (source !== lane) piece(from, "arrow across", Math.min(source, lane), Math.max(source, lane) - 1);
    for (let between = Number(from) + 1; between < index; between++) piece(between, "arrow", lane);
    piece(index, "arrow head", lane);
  });
  steps.forEach(({ lane }, index) => piece(index, "dot", lane));
}

function viewOf({ figure, lanes, steps, transactions }, lane, index) {
  const open = transactions.filter(({ first, last }) => first <= index && index < last);
  const mine = open.find((transaction) => transaction.lane === lane);
  const past = steps.slice(0, index + 1);
  const state = mine ? `In a transaction since step ${mine.first + 1}.` : "";
  const entity = figure.dataset.entity;
  if (entity !== undefined) {
    const own = mine && past.findLast((step) => step.lane === lane).own;
    const committed = steps[index].aside.textContent;
    const { replica } = steps[index];
    const name = lanes[lane].textContent;
    const lags = replica !== undefined && replica !== committed;
    if (lags && name.startsWith("replica")) {
      return `Has not replayed the commit, and still sees ${entity}: ${replica}.`;
    }
    if (own && own !== committed) return `Sees its own uncommitted write to ${entity}: ${own}. ${state}`;
    return lags && name.startsWith("worker")
      ? `Through the replica, still sees ${entity}: ${replica}. ${state}`
      : `Sees no more than is committed of ${entity}: ${committed}. ${state}`;
  }
  const hidden = open.filter((one) => one !== mine).map((one) => lanes[one.lane].textContent);
  return [
    mine ? "Sees its own uncommitted writes." : "Sees no more than is committed.",
    hidden.length ? `Cannot see the uncommitted writes of ${hidden.join(" or ")}.` : "",
    state,
  ].join(" ");
}

function addStepper(timeline) {
  const { figure, lanes, steps } = timeline;
  const previous = element("button", { name: "previous" }, "Previous");
  const next = element("button", { name: "next" }, "Next");
  const position = element("output");
  const views = element("dl", { ariaLive: "polite" });
  const controls = element("div", { className: "controls" }, previous, next, position);
  const stepper = element("div", { className: "stepper" }, controls, views);
  figure.querySelector("ol").after(stepper);

  let current = 0;
  function show(index) {
    steps[current].row.removeAttribute("aria-current");
    current = Math.max(0, Math.min(index, steps.length - 1));
    steps[current].row.setAttribute("aria-current", "step");
    position.textContent = `Step ${current + 1} of ${steps.length}`;
    // A disabled button would drop the keyboard's focus.
    previous.ariaDisabled = current === 0;
    next.ariaDisabled = current === steps.length - 1;
    views.replaceChildren(...lanes.flatMap((lane, number) => [
      element("dt", {}, lane.textContent),
      element("dd", {}, viewOf(timeline, number, current)),
    ]));
  }
  function go(index) {
    show(index);
    // The stepper floats only from now on, or it would cover a step that nobody has scrolled to.
    figure.classList.add("stepping");
    const { row } = steps[current];
    row.style.scrollMarginBottom = `${stepper.offsetHeight + 16}px`;
    row.scrollIntoView({ block: "nearest" });
  }
  figure.addEventListener("reveal", () => go(current));
  previous.onclick = () => go(current - 1);
  next.onclick = () => go(current + 1);
  steps.forEach(({ row }, index) => (row.onclick = () => go(index)));
  figure.tabIndex = 0;
  figure.querySelector("figcaption").append(" The left and right arrow keys step.");
  figure.onkeydown = (event) => {
    const targets = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: steps.length };
    if (!(event.key in targets) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    go(targets[event.key]);
  };
  show(steps.findIndex(({ row }) => row.querySelector("mark")));
}

function addTimeline(figure) {
  const steps = readSteps(figure);
  if (!steps.length) return;
  const lanes = [...figure.querySelectorAll("header span")];
  const timeline = { figure, lanes, steps, transactions: transactionsOf(steps) };
  if ("entity" in figure.dataset) {
    steps.forEach(({ aside }, index) =>
      aside.classList.toggle("changed", aside.textContent !== steps[index - 1]?.aside.textContent));
  }
  draw(timeline);
  addStepper(timeline);
}

function reveal(figure) {
  figure?.dispatchEvent(new Event("reveal"));
}

document.querySelectorAll(".timeline").forEach(addTimeline);
// A run's page has one timeline, and the matrix shows one at a time.
const revealSubject = () => reveal(document.querySelector(":is(.subject, :target) > .timeline"));
addEventListener("hashchange", revealSubject);
// A reader who reloads or comes back keeps their place.
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  addEventListener("load", revealSubject);
}
