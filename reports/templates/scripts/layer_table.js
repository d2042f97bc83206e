const body = byId("layers").tBodies[0];
const layers = [...body.rows].map((line) => ({ ...JSON.parse(line.dataset.figures), line }));

connectControls(byId("by-layer"), ({ filter, show }, compare) => {
  const isWanted = (layer) => !show || Math.sign(layer.change) === (show === "slower" ? 1 : -1);
  const shown = layers.filter((layer) => isWanted(layer) && hasWords(`${layer.name} ${layer.plans}`.toLowerCase(), filter));
  body.replaceChildren(...shown.sort(compare).map((layer) => layer.line));
  const change = sum(shown, (layer) => layer.change);
  const total = `${change > 0 ? "+" : ""}${number(change)} cycles together`;
  byId("shown").textContent = `${number(shown.length)} of ${counted(layers.length, "layer")}, with ${total}`;
});
