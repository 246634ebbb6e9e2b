// Users' text reaches the page only as text nodes, never as markup.
function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function shape(name, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return made;
}

function readSteps(figure) {
  return [...figure.querySelectorAll("li")].map((row) => ({
    row,
    lane: Number(row.style.getPropertyValue("--lane")),
    open: "open" in row.dataset,
    own: row.dataset.own,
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

function drawing({ figure, lanes, steps, transactions }) {
  const origin = figure.getBoundingClientRect();
  if (!origin.width) return [];
  const box = (node) => {
    const { left, top, width, height } = node.getBoundingClientRect();
    const y = top - origin.top - 1;
    return { x: left - origin.left - 1, y, width, bottom: y + height };
  };
  const columns = lanes.map(box);
  const rows = steps.map((step) => box(step.row));
  const railX = (lane) => columns[lane].x + 10;
  const dotY = (index) => rows[index].y + 15;

  const rails = lanes.map((_, lane) =>
    shape("path", { class: "rail", d: `M${railX(lane)} ${rows[0].y}V${rows.at(-1).bottom}` }));
  const bands = transactions.map(({ lane, first, last }) => {
    const { x, width } = columns[lane];
    const y = rows[first].y + 3;
    const height = (rows[last] ?? rows.at(-1)).bottom - 3 - y;
    return shape("rect", { class: "band", x, y, width, height, rx: 5 });
  });
  const dots = steps.map(({ lane }, index) =>
    shape("circle", { class: "dot", cx: railX(lane), cy: dotY(index), r: 3.5 }));
  // An arrow runs between two rows and down a rail, so that it crosses no text.
  const arrows = steps.flatMap(({ lane, from }, index) => {
    if (from === undefined) return [];
    const start = `M${railX(steps[from].lane)} ${dotY(from)}V${rows[from].bottom - 2}`;
    const d = `${start}H${railX(lane)}V${dotY(index) - 5}m-4 -6l4 6l4 -6`;
    return shape("path", { class: "arrow", d });
  });
  return [...rails, ...bands, ...arrows, ...dots];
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
    return own && own !== committed
      ? `Sees its own uncommitted write to ${entity}: ${own}. ${state}`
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
  figure.querySelector("ol").after(element("div", { className: "stepper" }, controls, views));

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
    steps[current].row.scrollIntoView({ block: "nearest" });
  }
  previous.onclick = () => go(current - 1);
  next.onclick = () => go(current + 1);
  steps.forEach(({ row }, index) => (row.onclick = () => show(index)));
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

for (const figure of document.querySelectorAll(".timeline")) {
  const steps = readSteps(figure);
  if (!steps.length) continue;
  const lanes = [...figure.querySelectorAll("header span")];
  const timeline = { figure, lanes, steps, transactions: transactionsOf(steps) };
  if ("entity" in figure.dataset) {
    steps.forEach(({ aside }, index) =>
      aside.classList.toggle("changed", aside.textContent !== steps[index - 1]?.aside.textContent));
  }
  const canvas = shape("svg", { "aria-hidden": true });
  figure.prepend(canvas);
  addStepper(timeline);
  new ResizeObserver(() => canvas.replaceChildren(...drawing(timeline))).observe(figure);
}
