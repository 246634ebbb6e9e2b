// Only one page of rows is ever in the document, which keeps a long list quick.
const PAGE = 25;
const COLUMNS = { kind: 3, certainty: 4, effect: 5 };

function addFindings(section) {
  const { files, rows } = JSON.parse(document.getElementById("findings-data").textContent);
  const control = (name) => section.querySelector(`[name=${name}]`);
  let matches = rows;
  let first = 0;
  let searchable;

  function tableRow(row) {
    const evidence = Object.entries(row.at(-1)).map(([file, lines]) => `${files[file]}:${lines}`);
    const cells = [...row.slice(0, -1), evidence.join("\n")];
    return element("tr", {}, ...cells.map((text) => element("td", {}, text)));
  }
  function show(from) {
    if (from < 0 || (from > 0 && from >= matches.length)) return;
    first = from;
    const shown = matches.slice(first, first + PAGE);
    section.querySelector("tbody").replaceChildren(...shown.map(tableRow));
    const [low, high, total] = [first + 1, first + shown.length, matches.length]
      .map((number) => number.toLocaleString("en"));
    section.querySelector("output").textContent =
      shown.length ? `${low} to ${high} of ${total}` : "No finding matches.";
    control("previous").ariaDisabled = first === 0;
    control("next").ariaDisabled = first + PAGE >= matches.length;
  }
  function filter() {
    const words = control("text").value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) searchable ??= rows.map((row) => row.slice(0, -1).join(" ").toLowerCase());
    const chosen = Object.entries(COLUMNS)
      .map(([name, column]) => [column, control(name).value])
      .filter(([, value]) => value);
    matches = rows.filter((row, index) =>
      chosen.every(([column, value]) => row[column] === value) &&
      words.every((word) => searchable[index].includes(word)));
    show(0);
  }
  section.oninput = filter;
  control("previous").onclick = () => show(first - PAGE);
  control("next").onclick = () => show(first + PAGE);
  filter();
}

document.querySelectorAll("#findings").forEach(addFindings);
