// What is said of a launch, a layer, a buffer or a group, in the table and in the inspector.
const details = (() => {
  const MOST_LINKS = 8;
  const PAGE = 100;
  // These facts are in the simulator's own words. Others hold the user's names.
  const WITH_TERMS = new Set(["plan", "busy", "basis", "traffic", "holds"]);

  const terms = (words) => words.split(/([A-Za-z]\w*)/).map((part, place) => (place % 2 ? term(part) : part));
  // A figure stays on one line with its unit.
  const withTerms = (words) =>
    words
      .split(/(\b[\d.]+ [a-zA-Z]+\b)/)
      .flatMap((part, place) => (place % 2 ? element("span", "number", part) : terms(part)));
  const fact = (label, ...content) =>
    element("div", "", element("dt", "", term(label)), element("dd", "", ...content));
  const separated = (parts) => parts.flatMap((part, place) => (place ? [", ", part] : [part]));

  function stored(numbers) {
    const facts = [];
    for (let place = 0; place < numbers.length; place += 2) {
      const [label, words] = [text(numbers[place]), text(numbers[place + 1])];
      facts.push(fact(label, ...(WITH_TERMS.has(label) ? withTerms(words) : [words])));
    }
    return facts;
  }

  // A fact that lists things, or none if there are none.
  function listing(label, things, describe, most = MOST_LINKS) {
    if (!things.length) return [];
    const made = fact(label, ...separated(things.slice(0, most).map(describe)));
    const more = actionLink(`${(things.length - most).toLocaleString("en")} more`, () => {
      const [longer] = listing(label, things, describe, most + PAGE);
      made.replaceWith(longer);
      longer.querySelectorAll("button")[most].focus();
    });
    if (things.length > most) made.lastChild.append(" and ", more);
    return [made];
  }

  const largestFirst = (some) => [...new Set(some)].sort((a, b) => b.bytes - a.bytes);
  const bufferLink = (buffer) =>
    element(
      "span",
      "",
      linkTo(buffer),
      " ",
      element("span", "number faint", `(${size(buffer.bytes)} in ${buffer.level})`),
    );
  const users = (some) => [...new Set(some.map((launch) => launch.layer ?? launch))];
  const userLink = (user) =>
    linkTo(user, user.owner && user.owner !== user.name ? `${user.name} (${user.owner})` : user.name);

  function findingLink({ number, kind, severity }) {
    if (!document.getElementById(`finding${number}`)) return kind;
    return Object.assign(element("a", severity, kind), { href: `#finding${number}` });
  }

  const operands = (own) => [
    ...listing(
      "findings",
      own.flatMap((launch) => launch.findings),
      findingLink,
    ),
    ...listing("reads", largestFirst(own.flatMap((launch) => launch.reads)), bufferLink),
    ...listing("writes", largestFirst(own.flatMap((launch) => launch.writes)), bufferLink),
  ];

  // Such as "weights 48.7 MiB, activations 588 KiB".
  function split(members) {
    const totals = new Map();
    for (const { holds, bytes } of members) totals.set(holds, (totals.get(holds) ?? 0) + bytes);
    const parts = [...totals].sort((a, b) => b[1] - a[1]);
    return separated(parts.map(([holds, bytes]) => element("span", "", term(holds), ` ${size(bytes)}`)));
  }

  function bufferTable(members) {
    const body = element("tbody");
    const row = (buffer) =>
      element(
        "tr",
        "",
        element("td", "", linkTo(buffer)),
        element("td", "number", size(buffer.bytes)),
        element("td", "", buffer.holds),
        element(
          "td",
          "",
          ...separated(
            users([...buffer.writers, ...buffer.readers])
              .slice(0, 3)
              .map(userLink),
          ),
        ),
      );
    const extend = () => {
      body.append(...members.slice(body.rows.length, body.rows.length + PAGE).map(row));
      more.hidden = body.rows.length === members.length;
    };
    const more = actionLink("Show more", () => {
      const firstNew = body.rows.length;
      extend();
      body.rows[firstNew].querySelector("button").focus();
    });
    extend();
    const titles = ["Buffer", "Size", "Holds", "Used by"].map((title) =>
      element("th", title === "Size" ? "number" : "", title),
    );
    return [element("table", "", element("thead", "", element("tr", "", ...titles)), body), more];
  }

  function timeTitle({ name, time, bound }) {
    return [
      `${name}: ${duration(time)}, ${percent(time / (data.latency || 1))} of the latency, bound by `,
      term(bound),
    ];
  }

  function groupTitle({ isPeak, holds, level, bytes, members }) {
    const many = counted(members.length, "buffer", "buffers");
    return [
      isPeak ? "Live at the peak of " : `Lasting ${holds} in `,
      term(level),
      `: ${size(bytes)} in ${many}`,
    ];
  }

  const titles = {
    launch: timeTitle,
    layer: timeTitle,
    buffer: ({ name, bytes, level }) => [`${name}: ${size(bytes)} in `, term(level)],
    group: groupTitle,
  };

  const facts = (...parts) => element("dl", "listed", ...parts.flat());
  const launchLink = (launch) => element("span", "", linkTo(launch), ` (${duration(launch.time)})`);
  const bodies = {
    launch: (launch) => [
      facts(
        listing("layer", launch.layer ? [launch.layer] : [], userLink),
        stored(launch.details),
        operands([launch]),
      ),
    ],
    layer: (layer) => [
      facts(listing("launches", layer.own, launchLink), stored(layer.details), operands(layer.own)),
    ],
    buffer: (buffer) => [
      facts(
        fact("holds", term(buffer.holds), `, at 0x${buffer.offset.toString(16)}`),
        fact("live", `${duration(buffer.start)} to ${duration(buffer.end)}`),
        listing("written by", users(buffer.writers), userLink),
        listing("read by", users(buffer.readers), userLink),
      ),
    ],
    group: (group) => bufferTable(largestFirst(group.members)),
  };

  const heading = (thing) => element("h3", "", ...titles[thing.type](thing));
  return {
    split,
    title: (thing) => titles[thing.type](thing),
    body: (thing) => bodies[thing.type](thing),
    // A table's row has room for each of a layer's launches.
    inFull(row) {
      if (!row.own) return [heading(row), ...bodies.launch(row)];
      const each = (launch) => [heading(launch), facts(stored(launch.details))];
      return [facts(stored(row.details), operands(row.own)), ...row.own.flatMap(each)];
    },
  };
})();
