// The things that can be selected. Each has a `type`, and its `index` among those of that type.
const launches = data.launches.map((row, index) => {
  const [name, owner, operator, stream, bound, kind, details, start, time, bytes, operations, joules] = row;
  const [phase, line] = data.origins?.[index] ?? [0, 0];
  return {
    type: "launch",
    index,
    name: text(name),
    owner: text(owner),
    operator: text(operator),
    stream: text(stream),
    bound: text(bound),
    kind: text(kind),
    phase: text(phase),
    line: text(line),
    details,
    start,
    end: start + time,
    time,
    bytes,
    operations,
    joules,
    layer: null,
    reads: [],
    writes: [],
    findings: [],
  };
});

const layers = data.layers.map((row, index) => {
  const [name, owner, bound, kind] = row.slice(0, 4).map(text);
  const [details, members, operators, fused] = row.slice(4);
  const own = members.map((number) => launches[number]);
  const layer = {
    type: "layer",
    index,
    name,
    owner,
    bound,
    kind,
    details,
    own,
    operators: operators.map(text),
    fused: fused.map(text),
    start: own[0]?.start ?? 0,
    end: own.at(-1)?.end ?? 0,
  };
  for (const key of ["time", "bytes", "operations", "joules"]) layer[key] = sum(own, key);
  for (const launch of own) launch.layer = layer;
  return layer;
});

const buffers = (data.buffers ?? []).map((row, index) => {
  const [name, level, holds] = row.slice(0, 3).map(text);
  const [start, end, offset, bytes] = row.slice(3);
  const [writers, readers] = row.slice(7).map((numbers) => numbers.map((number) => launches[number]));
  const buffer = { type: "buffer", index, name, level, holds, start, end, offset, bytes, writers, readers };
  for (const launch of writers) launch.writes.push(buffer);
  for (const launch of readers) launch.reads.push(buffer);
  return buffer;
});

// A group is several buffers: those that are live at a level's peak, or a block of lasting ones.
const groups = [];
for (const map of data.maps ?? []) {
  const group = (numbers, more) => {
    const members = numbers.map((number) => buffers[number]);
    groups.push({
      type: "group",
      index: groups.length,
      level: map.level,
      members,
      bytes: sum(members, "bytes"),
      ...more,
    });
    return groups.at(-1);
  };
  const moment = map.atPeak.reduce((latest, number) => Math.max(latest, buffers[number].start), 0);
  const justAfter = moment + 2e-4; // times are rounded to 1e-4 us
  const running = launches.filter((launch) => launch.start <= justAfter && justAfter < launch.end);
  const during = running.findLast((launch) =>
    [...launch.writes, ...launch.reads].some(({ level }) => level === map.level),
  );
  map.peak = group(map.atPeak, { isPeak: true, start: moment, end: moment, during });
  map.blocks = map.blocks.map(([numbers, low, high]) => {
    const { holds, start, end } = buffers[numbers[0]];
    return group(numbers, { holds, start, end, low, high });
  });
  map.peak.blocks = map.blocks;
}

for (const [launch, number, kind, severity, lane] of data.findings ?? []) {
  launches[launch].findings.push({ number, kind: text(kind), severity: text(severity), lane });
}
