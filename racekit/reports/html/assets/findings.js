// Only one page of rows is ever in the document, which keeps a long list quick.
const PAGE = 25;
const FILTERS = ["text", "risk", "kind", "certainty", "effect"];

// A key matches whole, so that neither order=1100 nor 1100 finds order=11004.
function matcher(word) {
  const literal = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  if (/^\d+$/.test(word)) {
    const whole = new RegExp(`(?<![a-z0-9])${word}(?![a-z0-9])`, "i");
    return ({ entity, job_id }) => job_id === word || whole.test(entity);
  }
  if (word.includes("=")) {
    const [start, end] = [word.startsWith("=") ? "" : "(?<!\\w)", word.endsWith("=") ? "" : "(?![^\\s,;])"];
    const whole = new RegExp(start + literal + end, "i");
    return ({ entity, job, job_id }) => whole.test(`${entity} ${job} ${job_id}`);
  }
  const part = new RegExp(literal, "i");
  return ({ entity, job, job_id, time, trace_id }) => part.test(`${entity} ${job} ${job_id} ${time} ${trace_id}`);
}

function csvCell(text) {
  // A spreadsheet takes a cell that begins with an apostrophe as text.
  const inert = /^ *[=+\-@\t\r\n]/.test(text) ? `'${text}` : text;
  return /[",\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function save(name, rows) {
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  element("a", { href, download: name }).click();
}

function addFindings(section) {
  const data = JSON.parse(document.getElementById("findings-data").textContent);
  const findings = data.rows.map((row, place) => {
    const finding = { place };
    data.fields.forEach((field, column) => (finding[field] = row[column]));
    return finding;
  });
  const control = (name) => section.querySelector(`[name=${name}]`);
  const headings = [...section.querySelectorAll("th")].map((heading) => heading.textContent);
  const opened = document.getElementById("opened");
  const isAtRisk = ({ risk }) => risk !== "not at risk";
  const isUndecided = ({ kind }) => kind === "undecided";
  const sites = ({ lines }, names) => lines.map(([file, line]) => `${names[file]}:${line}`);
  let matches = findings;
  let first = 0;

  function csvRow(finding) {
    const cells = {
      ...finding,
      effect_lost: String(finding.effect_lost ?? ""),
      rescued: isUndecided(finding) ? "" : String(finding.effect === "rescued"),
      at_risk: String(isAtRisk(finding)),
      evidence: sites(finding, data.paths).join(" "),
    };
    return data.columns.map((column) => cells[column]);
  }
  function open(finding, button) {
    const template = document.getElementById(`finding-${finding.place}`);
    const back = element("button", { name: "back" }, "Back to the list");
    back.onclick = () => {
      opened.replaceChildren();
      button.focus();
    };
    opened.replaceChildren(back, ...(template ? [template.content.cloneNode(true)] : [
      element("h3", {}, `${finding.kind}: ${finding.job} ${finding.entity}`),
      element("p", {}, isUndecided(finding)
        ? `The logs cannot clear this job (${finding.needs}). It first shows at:`
        : "Its timeline did not fit this page. Run racekit analyze again with --job, " +
          "--entity or --since to get it. Its log lines are:"),
      element("pre", {}, sites(finding, data.files).join("\n")),
      ...(finding.trace_id ? [element("p", {}, `Its trace is ${finding.trace_id}.`)] : []),
    ]));
    opened.querySelectorAll(".timeline").forEach(addTimeline);
    back.focus({ preventScroll: true });
    opened.scrollIntoView();
    reveal(opened.querySelector(".timeline"));
  }
  function tableRow(finding) {
    const { entity, job, risk, kind, certainty, effect, time, job_id } = finding;
    const button = element("button", { name: "open", ariaLabel: `Open ${job} ${entity}` }, "Open");
    button.onclick = () => open(finding, button);
    const when = time.slice(0, 19).replace("T", " ");
    const values = [entity || "unknown", job, risk, kind, certainty, effect, when, job_id, button];
    const cells = values.map((value) => element("td", {}, value));
    cells.forEach((cell, column) => (cell.dataset.label = headings[column]));
    return element("tr", {}, ...cells);
  }
  function show(from) {
    if (from < 0 || (from > 0 && from >= matches.length)) return;
    first = from;
    const shown = matches.slice(first, first + PAGE);
    section.querySelector("tbody").replaceChildren(...shown.map(tableRow));
    opened.replaceChildren();
    const [low, high, total] = [first + 1, first + shown.length, matches.length]
      .map((number) => number.toLocaleString("en"));
    section.querySelector("output").textContent =
      shown.length ? `${low} to ${high} of ${total}` : "No job matches.";
    control("previous").ariaDisabled = first === 0;
    control("next").ariaDisabled = first + PAGE >= matches.length;
    history.replaceState({ first, values: FILTERS.map((name) => control(name).value) }, "");
  }
  function filter() {
    const tests = control("text").value.split(/\s+/).filter(Boolean).map(matcher);
    for (const name of FILTERS.slice(1)) {
      const { value } = control(name);
      if (value) tests.push(value === "at risk" ? isAtRisk : (finding) => finding[name] === value);
    }
    matches = findings.filter((finding) => tests.every((test) => test(finding)));
    show(0);
  }
  section.oninput = filter;
  control("previous").onclick = () => show(first - PAGE);
  control("next").onclick = () => show(first + PAGE);
  control("save").onclick = () => save("findings.csv", [data.columns, ...matches.map(csvRow)]);

  // After Back, a browser would refill the controls late and tell no one. So the page does it.
  const before = history.state;
  before?.values.forEach((value, index) => (control(FILTERS[index]).value = value));
  filter();
  if (before) show(before.first);
}

document.querySelectorAll("#findings").forEach(addFindings);
