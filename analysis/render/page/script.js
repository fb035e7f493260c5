// The page reads without this. It adds sorting, filtering and values on hover.
"use strict";

function makeSortable(table) {
  const body = table.tBodies[0];
  const order = new Intl.Collator("en", { numeric: true });
  const compare = (one, other) => {
    const [a, b] = [one, other].map((text) => Number(text.replace("−", "-")));
    return Number.isNaN(a - b) ? order.compare(one, other) : a - b;
  };
  for (const head of table.tHead.rows[0].cells) {
    if (head.cellIndex === 1) continue; // the small curves
    const button = document.createElement("button");
    button.append(...head.childNodes);
    head.append(button);
    button.onclick = () => {
      const sign = head.ariaSort === "ascending" ? -1 : 1;
      for (const other of head.parentNode.cells) other.ariaSort = null;
      head.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (row) => row.cells[head.cellIndex].textContent.trim();
      const lacking = (row) => text(row) === "–";
      const rows = [...body.rows];
      body.append(...rows.sort((a, b) => lacking(a) - lacking(b) || sign * compare(text(a), text(b))));
    };
  }
}

// Each part between commas must begin a word of the row, so "biased" does not find "unbiased".
function makeFilter(field, table) {
  field.hidden = false;
  field.oninput = () => {
    const parts = field.value.toLowerCase().split(",").map((part) => part.trim());
    for (const row of table.tBodies[0].rows) {
      const text = [...row.cells].map((cell) => ` ${cell.textContent.toLowerCase()}`).join("");
      row.hidden = !parts.every((part) => [..." (“"].some((before) => text.includes(before + part)));
    }
  };
}

const tip = document.createElement("output");

function showNearest(event) {
  const plot = event.target.closest(".plot");
  if (!plot) return tip.remove();
  const toPlot = plot.querySelector("svg").getScreenCTM().inverse();
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(toPlot);
  let [nearest, text] = [25, ""];
  for (const line of plot.querySelectorAll("[data-values]")) {
    line.dataset.values.split("\t").forEach((value, place) => {
      const distance = Math.hypot(line.points[place].x - pointer.x, line.points[place].y - pointer.y);
      if (distance < nearest) [nearest, text] = [distance, `${line.dataset.label}: ${value}`];
    });
  }
  tip.textContent = text;
  plot.append(tip);
}

const [runs, filter] = ["runs", "filter"].map((id) => document.getElementById(id));
if (filter) {
  makeSortable(runs);
  makeFilter(filter, runs);
}
document.addEventListener("pointermove", showNearest);
