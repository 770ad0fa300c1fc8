// Moves a widget among the states that were drawn beforehand. panel_states.py gives their form.
(() => {
  const root = document.documentElement.dataset.content_root;
  const waiting = new Map(); // panels whose states were asked for, by name

  /** The nearest state to the wanted options, with the options of each control on the way. */
  function walk(tree, wanted) {
    let node = tree;
    const steps = wanted.map((option) => {
      const { options, fallback, branches } = node;
      const place = options.includes(option) ? options.indexOf(option) : fallback;
      node = branches[place];
      return { options, place };
    });
    return { steps, views: node };
  }

  function read(input, options) {
    if (input.type === "checkbox") return input.checked ? "True" : "False";
    return options[input.type === "range" ? input.valueAsNumber : input.selectedIndex];
  }

  function write(input, { options, place }) {
    if (input.type === "range") {
      Object.assign(input, { max: options.length - 1, value: place });
      input.ariaValueText = input.nextElementSibling.textContent = options[place];
    } else if (input.type !== "checkbox") {
      if (`${[...input.options].map((each) => each.text)}` !== `${options}`) {
        input.replaceChildren(...options.map((option) => new Option(option)));
      }
      input.selectedIndex = place;
    }
  }

  function start(panel, states) {
    const inputs = [...panel.querySelectorAll(".controls :is(input, select)")];
    const slots = panel.querySelector(".views");
    const html = (view) => states.views[view].replaceAll('src="_views/', `src="${root}_views/`);
    let shown = walk(states.tree, states.controls.map((control) => control.start));
    let held = new Map(); // the pictures of the states that are one move away, by address

    function show(views) {
      views.forEach((view, place) => {
        if (view === shown.views[place]) return;
        const slot = slots.children[place] ?? slots.appendChild(document.createElement("div"));
        const scrolled = slot.querySelector(".wide")?.scrollLeft;
        slot.innerHTML = html(view);
        if (scrolled) slot.querySelector(".wide")?.scrollTo(scrolled, 0);
      });
      while (slots.children.length > views.length) slots.lastElementChild.remove();
    }

    /** So that the next move need not wait for the network. A picture that is held stays decoded. */
    function fetchNeighbours() {
      const before = held;
      held = new Map();
      const now = shown.steps.map(({ options, place }) => options[place]);
      shown.steps.forEach(({ options }, control) => {
        for (const option of options) {
          const page = walk(states.tree, now.with(control, option)).views.map(html).join("");
          for (const [, src] of page.matchAll(/<img src="(.+?)"/g)) {
            held.set(src, held.get(src) ?? before.get(src) ?? Object.assign(new Image(), { src }));
          }
        }
      });
      held.forEach((image) => image.decode().catch(() => {})); // the page shows a missing one
    }

    function move() {
      const next = walk(states.tree, inputs.map((input, at) => read(input, shown.steps[at].options)));
      inputs.forEach((input, at) => write(input, next.steps[at]));
      show(next.views);
      shown = next;
      setTimeout(fetchNeighbours, 50);
    }

    panel.addEventListener("input", move);
    panel.classList.add("ready");
    move(); // since a control may have moved while the states were on their way
  }

  window.tutorlibStates = (name, states) => start(waiting.get(name), states);

  const nearby = new IntersectionObserver(
    (entries) => {
      for (const { target: panel } of entries.filter((entry) => entry.isIntersecting)) {
        nearby.unobserve(panel);
        waiting.set(panel.dataset.states, panel);
        const src = `${root}_views/${panel.dataset.states}.js`;
        document.head.append(Object.assign(document.createElement("script"), { src }));
      }
    },
    { rootMargin: "800px" },
  );
  document.querySelectorAll(".panel").forEach((panel) => nearby.observe(panel));
})();
