// The timeline: tracks of layers, of launches by stream and by engine, and of findings.
(() => {
  if (!data.tracks) return;
  const boxes = [];
  const labels = [];
  const onStream = new Map();
  let y = 2;
  let lastGroup = null;

  // Each item is a box without its place, and with a `lane`.
  function addTrack(group, name, items) {
    if (lastGroup !== null && group !== lastGroup) y += 8;
    labels.push({ y: y + LANE / 2, name, group: group === lastGroup ? "" : term(group) });
    let lanes = 1;
    for (const box of items) {
      box.top = y + (box.lane ?? 0) * LANE;
      box.bottom = box.top + LANE;
      lanes = Math.max(lanes, 1 + (box.lane ?? 0));
      boxes.push(box);
    }
    y += lanes * LANE + 3;
    lastGroup = group;
  }

  function tipOf({ name, owner, phase, line, time, start, bound }) {
    const lines = [owner ? `${name} (${owner})` : name, phase && `${phase}, ${line}`];
    return [...lines, `${duration(time)} from ${duration(start)}, bound by ${bound}`]
      .filter(Boolean)
      .join("\n");
  }

  function timed(thing, lane) {
    return {
      start: thing.start,
      end: thing.end,
      lane,
      thing,
      colour: thing.kind,
      label: thing.name,
      tip: () => tipOf(thing),
    };
  }

  function span([launch, start, end, label, colour], trackName) {
    const tip = () => `${text(label)}\n${duration(end - start)} from ${duration(start)}`;
    return { start, end, thing: launches[launch], colour: colour ?? trackName, label: text(label), tip };
  }

  function findingsOf(launch) {
    return launch.findings.map(({ kind, severity, lane }) => ({
      ...timed(launch, lane),
      colour: severity === "error" ? "bad" : "warn",
      label: kind,
      leastWidth: 8,
      tip: () => `${severity}: ${kind}\n${tipOf(launch)}`,
    }));
  }

  if (layers.length) {
    addTrack(
      "model",
      term("layer", "layers"),
      layers.map((layer) => timed(layer)),
    );
  }
  for (const { group, name, launches: members = [], lanes = [], spans = [] } of data.tracks) {
    const own = members.map((index, place) => timed(launches[index], lanes[place]));
    if (group === "stream") own.forEach((box) => onStream.set(box.thing.index, box));
    // A stream's name is the user's own, and no term.
    addTrack(group, group === "stream" ? name : term(name), [
      ...own,
      ...spans.map((each) => span(each, name)),
    ]);
  }
  if (data.findings.length) addTrack("checks", term("findings"), launches.flatMap(findingsOf));

  for (const [, waiting] of data.waits) onStream.get(waiting).inset = 5;
  const arrows = data.waits.map((pair) => pair.map((index) => onStream.get(index)));
  const title = "Launches against time, by stream and by engine";
  const chart = new Chart(document.getElementById("tracks"), {
    title,
    height: y,
    boxes,
    labels,
    arrows,
    stops: launches,
  });
  timeAxis.draw([chart]);
})();
