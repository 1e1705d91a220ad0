// The memory maps: each level's buffers by address and time, with guards' scopes and the peak.
(() => {
  if (!data.maps) return;
  const COLOURS = new Map(
    Object.entries({
      weights: "weights",
      inputs: "latency",
      gradients: "communication",
      "optimiser state": "latency",
      scratch: "scratch",
      workspaces: "scratch",
      "optimiser scratch": "warn",
      spilled: "spill",
    }),
  );
  const FLAG = { height: 17, width: 104 };
  const colourOf = (holds) => COLOURS.get(holds) ?? "tensor";

  function tipOf(buffer) {
    const { name, holds, bytes, offset, start, end } = buffer;
    const users = (label, some) => {
      const names = [...new Set(some.map((launch) => (launch.layer ?? launch).name))];
      return names.length
        ? [`${label} ${names.slice(0, 3).join(", ")}${names.length > 3 ? " and more" : ""}`]
        : [];
    };
    const place = `${size(bytes)} at 0x${offset.toString(16)}, ${duration(start)} to ${duration(end)}`;
    return [
      `${name} (${holds})`,
      place,
      ...users("written by", buffer.writers),
      ...users("read by", buffer.readers),
    ].join("\n");
  }

  function bufferBox(buffer, top, bottom) {
    const { name, start, end, bytes, holds } = buffer;
    return {
      start,
      end,
      top: Math.min(top, bottom - 2),
      bottom,
      thing: buffer,
      colour: colourOf(holds),
      label: name,
      fullLabel: () => `${name}, ${size(bytes)}`,
      tip: () => tipOf(buffer),
    };
  }

  // The block, and inside it a slice for each of its buffers.
  function blockBoxes(block, top, bottom) {
    const { holds, bytes, members, start, end } = block;
    const label = `${holds}: ${size(bytes)} in ${counted(members.length, "buffer", "buffers")}, not to scale`;
    let below = 0;
    const slices = members.map((buffer) => {
      const y = () => bottom - (below / bytes) * (bottom - top);
      const base = y();
      below += buffer.bytes;
      return {
        start,
        end,
        top: Math.min(y(), base - 3),
        bottom: base,
        thing: buffer,
        colour: colourOf(holds),
        shape: "slice",
      };
    });
    return [
      ...slices,
      {
        start,
        end,
        top,
        bottom,
        thing: block,
        colour: colourOf(holds),
        label,
        tip: () => `${label}\nClick to list them.`,
      },
    ];
  }

  function guardBox([name, start, end, lane]) {
    const top = FLAG.height + 2 + lane * LANE;
    const tip = () => `A guard in ${text(name)}\n${duration(start)} to ${duration(end)}`;
    return {
      start,
      end,
      top,
      bottom: top + LANE,
      colour: "scratch",
      shape: "bracket",
      label: `guard in ${text(name)}`,
      tip,
    };
  }

  function peakBox(peak) {
    const { start, end, bytes } = peak;
    const tip = () => "Click to list what is live at the peak.";
    return {
      start,
      end,
      top: 0,
      bottom: FLAG.height,
      leastWidth: FLAG.width,
      thing: peak,
      shape: "moment",
      label: `peak ${size(bytes)}`,
      tip,
    };
  }

  function peakSentence({ peak, peakBytes }) {
    const user = peak.during?.layer ?? peak.during;
    // A measured region or a single step has buffers, or a higher peak, outside it.
    const opening =
      peak.bytes === peakBytes ? "The peak is at " : `The buffers drawn here reach ${size(peak.bytes)} at `;
    return element(
      "p",
      "peak",
      opening,
      duration(peak.start),
      ...(user ? [", in ", linkTo(user)] : []),
      ": ",
      ...details.split(peak.members),
      ". ",
      element("span", "screen", linkTo(peak, "List what is live then")),
    );
  }

  function addMap(map) {
    const { level, peakBytes, capacity, ticks, guards, blocks } = map;
    const top = FLAG.height + 9 + LANE * guards.reduce((most, guard) => Math.max(most, guard[3] + 1), 0);
    const height = ticks.length ? clamp(80 + 10 * map.boxes.length, 110, 210) : 30 * blocks.length;
    const y = (share) => top + (1 - share) * height;
    const apart = map.boxes.map(([number, low, high]) => bufferBox(buffers[number], y(high), y(low)));
    const stops = [map.peak, ...blocks, ...apart.map((box) => box.thing)];
    // The small ones go on top, where they can be seen.
    apart.sort((a, b) => b.thing.bytes - a.thing.bytes);
    const inBlocks = blocks.flatMap((block) => blockBoxes(block, y(block.high), y(block.low)));
    const boxes = [...inBlocks, ...apart, ...guards.map(guardBox), peakBox(map.peak)];
    // Five addresses need room; where there is little, the lowest and the highest will do.
    const isCrowded = ticks.length > 2 && y(ticks[0][0]) - y(ticks.at(-1)[0]) < 16 * (ticks.length - 1);
    const labels = (isCrowded ? [ticks[0], ticks.at(-1)] : ticks).map(([share, name]) => ({
      y: y(share),
      name,
    }));

    const heading = element("h3", "", term(level), `: peak ${size(peakBytes)} of ${size(capacity)}`);
    const parent = element("div", "map", heading, ...(map.peak.members.length ? [peakSentence(map)] : []));
    document.getElementById("maps").append(parent);
    return new Chart(parent, { title: heading.textContent, height: top + height + 3, boxes, labels, stops });
  }

  const kinds = [...new Set(buffers.map((buffer) => buffer.holds))];
  const key = (holds) =>
    element("span", `key ${colourOf(holds)}`, term(holds, holds === "spilled" ? "spilled from L3" : holds));
  document.getElementById("kinds").append(...kinds.map(key));
  timeAxis.draw(data.maps.map(addMap));
})();
