// Draws the figures, folds the findings that the first screen has no room for, and marks where the reader is.
"use strict";

for (const figure of document.querySelectorAll("figure")) {
  const description = JSON.parse(figure.querySelector("script").textContent);
  ({ bars, plot, intervals, heat, matrix, timeline })[description.type](figure, element(figure, "div", "controls"), description);
}

// Findings are opened, the worst first, for as long as the last one's headline stays on the first screen.
const findings = [...document.querySelectorAll(".finding")];
for (const finding of findings) finding.open = false;
for (const finding of findings) {
  finding.open = true;
  if (findings.at(-1).firstChild.getBoundingClientRect().bottom + scrollY <= innerHeight) continue;
  finding.open = finding === findings.at(-1);
  break;
}
addEventListener("beforeprint", () => findings.forEach((finding) => (finding.open = true)));

const links = [...document.querySelectorAll("nav a")];
function markCurrentSection() {
  const current = links.findLast((link) => document.getElementById(link.hash.slice(1)).getBoundingClientRect().top < 100) ?? links[0];
  for (const link of links) link.ariaCurrent = link === current ? "location" : null;
}
addEventListener("scroll", markCurrentSection);
markCurrentSection();

// In a notebook's frame, a link to an anchor would load the notebook's own address.
if (location.protocol === "about:") {
  for (const link of document.querySelectorAll("a")) {
    link.onclick = (event) => {
      event.preventDefault();
      document.getElementById(link.hash.slice(1)).scrollIntoView();
    };
  }
}
