// The one selection that all views share. It is kept in the address, so that Back undoes it.
const selection = (() => {
  const things = new Map(Object.entries({ launch: launches, layer: layers, buffer: buffers, group: groups }));
  const listeners = [];
  // A notebook's frame has no address of its own.
  const hasAddress = window === window.top;
  let pendingAddress;

  // A thing, and all that is marked with it.
  function related(thing) {
    if (thing.type === "buffer") return [thing, ...thing.writers, ...thing.readers];
    if (thing.type === "group") {
      return [thing, ...thing.members, ...(thing.blocks ?? []), thing.during].filter(Boolean);
    }
    return [
      thing,
      ...(thing.own ?? [thing]).flatMap((launch) => [launch, ...launch.reads, ...launch.writes]),
    ];
  }

  function apply(thing, source) {
    selection.thing = thing;
    selection.marked = new Set(thing ? related(thing) : []);
    for (const each of selection.marked) if (each.layer) selection.marked.add(each.layer);
    for (const listener of listeners) listener(thing, source);
  }

  // Such as #table&launch=12: a place on the page, the selection, or both.
  function remember(place, method = "pushState") {
    clearTimeout(pendingAddress);
    const { thing } = selection;
    const fragment = `#${[place, thing && `${thing.type}=${thing.index}`].filter(Boolean).join("&")}`;
    if (hasAddress && fragment !== (location.hash || "#")) history[method](null, "", fragment);
  }

  return {
    thing: null,
    marked: new Set(),
    remember,
    onChange: (listener) => listeners.push(listener),
    find: (type, index) => things.get(type)?.[Number.parseInt(index, 10)] ?? null,

    // `source` is the element in which the user chose it.
    set(thing, source) {
      apply(thing, source);
      remember();
    },

    // A run of key presses is one entry in the history, and browsers limit how often it may change.
    step(thing, source) {
      if (!selection.thing) return selection.set(thing, source);
      apply(thing, source);
      clearTimeout(pendingAddress);
      pendingAddress = setTimeout(() => remember("", "replaceState"), 200);
    },

    // Selects what the address names, and gives the place that it names.
    restore() {
      clearTimeout(pendingAddress);
      const parts = [...new URLSearchParams(location.hash.slice(1))];
      const thing = parts.map(([type, index]) => selection.find(type, index)).find(Boolean) ?? null;
      if (thing !== selection.thing) apply(thing, null);
      return parts.find(([, value]) => !value)?.[0];
    },
  };
})();

// A link that selects a thing. Any element with data-launch="N" or the like is one.
function linkTo(thing, label = thing.name) {
  const button = element("button", "link", label);
  button.dataset[thing.type] = thing.index;
  return button;
}
