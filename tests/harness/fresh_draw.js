// Compares what a panel shows with a drawing of its state made from nothing. Evaluates to the first difference, or null.
async (name) => {
  const page = window.tokenglass;
  window.bundle ??= performance.getEntriesByType("resource").find((entry) => entry.name.includes(".bundle.js")).name;
  const { render } = (await import(window.bundle)).modules["render.js"];
  const PASSING = ["id", "aria-activedescendant", "class", "style", "open"];
  const DRAWN = "div.tg-figure, svg, .tg-player, .tg-listing > button";

  function describe(element, depth = 0) {
    const isLeaf = !element.children.length || element.matches(`select, ${DRAWN}`);
    const facts = [...element.attributes]
      .filter((attribute) => !PASSING.includes(attribute.name))
      .map((attribute) => `${attribute.name}=${attribute.value}`)
      .sort();
    facts.push(
      element.getAttribute("class"),
      element.matches(".tg-fold[open]"),
      element.style.backgroundColor,
      element.style.width,
      element.style.opacity,
    );
    const isFigure = element.matches(DRAWN);
    if (isLeaf && !isFigure) facts.push(element.textContent);
    if (element.matches("[type=number]")) {
      // A box that is being emptied shows its fallback only once it is left.
      const isEmptied = document.activeElement?.ariaLabel === element.ariaLabel && !document.activeElement.value;
      facts.push(isEmptied ? "" : element.valueAsNumber);
    } else if (element.matches("input, select, textarea")) facts.push(element.value, element.checked);
    const isServerNews = element.matches(".tg-table[aria-label=Models]"); // it changes as others load models
    const children = isLeaf || isServerNews ? [] : [...element.children];
    return [
      `${depth} ${element.tagName} ${facts.join("|")}`,
      ...children.flatMap((child) => describe(child, depth + 1)),
    ];
  }

  const figuresIn = (blocks) =>
    blocks.flatMap((block) => (block.type === "figure" ? block : figuresIn(block.children ?? [])));
  const points = (traces) => JSON.stringify(traces.map(({ x, y, z }) => [x, y, z?.bdata]));

  for (const panel of [page.panels[name], page.panels.bar]) {
    const before = JSON.stringify(panel.state.values);
    const sketches = Boolean(panel.element.querySelector(":scope > .tg-stack .tg-sketch"));
    const { view, slots, problems } = JSON.parse(
      await panel.host.server.draw({ state: panel.state.values, visit: page.visit, ...panel.excerpt, sketches }),
    );
    slots.keeping = panel.slot("keeping");
    const dialog = panel.name === "bar" && page.share.element.open ? page.share : null;
    const { form = [] } = dialog ? JSON.parse(await panel.host.server.share(dialog.request)) : {};
    if (before !== JSON.stringify(panel.state.values) || !panel.isIdle) return "moving";
    const address = form.find(({ style }) => style === "code shared")?.text;
    if (address !== dialog?.element.querySelector(".tg-shared")?.textContent) return "the dialog's address is stale";
    const fresh = document.createElement("div");
    fresh.className = "tg-stack";
    render(fresh, view, {
      value: (field) => panel.value(field),
      slot: (slot) => slots[slot] ?? [],
      messagesFor: (field) => (panel.notice?.field === field ? panel.notice.blocks : (problems[field] ?? [])),
      can: (command) => panel.can(command),
    });
    const body = panel.element.querySelector(":scope > .tg-stack:not(.tg-notices)");
    const [shown, wanted] = [describe(body), describe(fresh)];
    const at = [...wanted, ""].findIndex((line, index) => line !== (shown[index] ?? ""));
    if (at >= 0) return `${panel.name} shows «${shown[at]}» where a fresh draw has «${wanted[at]}»`;

    const plots = [...body.querySelectorAll("div.tg-figure > [role=img]")];
    for (const [index, figure] of figuresIn(view).entries()) {
      const { top, bottom } = plots[index].parentElement.getBoundingClientRect();
      const isInSight = bottom > Math.max(top, 5) && top < innerHeight - 5;
      const sketch = plots[index].querySelector(".tg-plot > svg");
      const isFresh = sketch
        ? sketch.isEqualNode(fresh.querySelectorAll(".tg-plot > svg")[index])
        : points(plots[index].data ?? []) === points(figure.data);
      if (isInSight && !isFresh) return "painting";
    }
  }
  return null;
};
