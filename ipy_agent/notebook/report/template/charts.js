// Draws each Plotly chart in its own sandboxed frame, from the one copy of the library that the page holds.
const library = JSON.parse(document.getElementById("plotly").textContent);
const { nonce } = document.currentScript;
const script = (code) => `<script nonce="${nonce}">${code}<\/script>`;

for (const frame of document.querySelectorAll("iframe[data-figure]")) {
  const { data, layout = {}, frames } = JSON.parse(frame.dataset.figure);
  frame.style.height = `${Number(layout.height) || 450}px`;
  delete layout.width;
  const figure = { data, layout, frames, config: { responsive: true, displayModeBar: false } };
  const literal = JSON.stringify(JSON.stringify(figure)).replaceAll("<", "\\u003c");
  frame.srcdoc = '<!DOCTYPE html><body style="margin:0;overflow:hidden"><div id="chart" style="height:100vh"></div>' +
    script(library) + script(`Plotly.newPlot("chart", JSON.parse(${literal}))`);
}
