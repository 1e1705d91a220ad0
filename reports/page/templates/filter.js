// Which rows a filter's words find. A word that is some row's whole name finds only such rows, so
// "conv2d" leaves out conv2d_bias. The others that hold it, or have it fused in, match loosely.
const filterRows = (() => {
  const known = new Map();

  function namesOf(row) {
    const own = row.own?.flatMap((launch) => [launch.name, launch.operator]) ?? [
      row.owner,
      row.operator,
      row.stream,
      row.line,
      row.phase,
    ];
    const { operators = [], fused = [] } = row.layer ?? row;
    const lower = (names) => names.filter(Boolean).map((name) => name.toLowerCase());
    const names = { own: lower([row.name, row.bound, ...own, ...operators]), fused: lower(fused) };
    return { ...names, all: [...names.own, ...names.fused].join(" ") };
  }

  const names = (row) => known.get(row) ?? known.set(row, namesOf(row)).get(row);
  const holding = (word) => (row) => names(row).all.includes(word);

  function strictest(rows, word) {
    const tests = [(row) => names(row).own.includes(word), (row) => names(row).fused.includes(word)];
    return tests.find((test) => rows.some(test)) ?? holding(word);
  }

  return (rows, query) => {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    const passing = (tests) => rows.filter((row) => tests.every((test) => test(row)));
    return {
      strict: passing(words.map((word) => strictest(rows, word))),
      loose: passing(words.map(holding)),
    };
  };
})();
