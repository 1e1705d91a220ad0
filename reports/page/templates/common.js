// The report's data, and figures spelt as the terminal spells them. Names are only ever set as text.
const data = JSON.parse(document.getElementById("data").textContent);
const text = (number) => data.texts[number];

const launches = data.launches.map(([name, owner, stream, bound, kind, details, start, time, bytes, operations, joules], index) => ({
  index, name: text(name), owner: text(owner), stream: text(stream), bound: text(bound), kind: text(kind),
  details, start, time, bytes, operations, joules,
  phase: text(data.origins?.[index][0] ?? 0), line: text(data.origins?.[index][1] ?? 0),
}));
const layers = data.layers.map(([name, owner, bound, kind, details, members], index) => {
  const own = members.map((number) => launches[number]);
  const total = (key) => own.reduce((sum, launch) => sum + launch[key], 0);
  return {
    index, name: text(name), owner: text(owner), bound: text(bound), kind: text(kind), details,
    own, start: own[0]?.start ?? 0, time: total("time"), bytes: total("bytes"), operations: total("operations"), joules: total("joules"),
  };
});

const halfToEven = new Intl.NumberFormat("en", { maximumSignificantDigits: 4, roundingMode: "halfEven", useGrouping: false });
function scaled(value, base, units, spell) {
  let step = 0;
  while (step < units.length - 1 && Math.abs(value) * 1.000001 >= base ** (step + 1)) step++;
  return `${spell(value / base ** step)} ${units[step]}`.trim();
}
const rounded = (digits) => (value) => Number(value.toPrecision(digits));
const duration = (us, digits = 4) => (us ? scaled(us * 1000, 1000, ["ns", "us", "ms", "s"], rounded(digits)) : "0 us");
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"], halfToEven.format);
const energy = (joules) => (joules ? scaled(joules * 1e12, 1000, ["pJ", "nJ", "uJ", "mJ", "J", "kJ", "MJ"], rounded(3)) : "0 J");
const count = (number) => scaled(number, 1000, ["", "k", "M", "G", "T", "P"], rounded(3));

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// A long name may wrap after a slash.
const breakable = (name) => name.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]);

// In a notebook the page is a frame, which grows to fit it.
if (window.frameElement) {
  const fit = () => { window.frameElement.style.height = `${document.body.scrollHeight + 2}px`; };
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(document.body);
}
// A frame's links would lead to the notebook's own address.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1))?.scrollIntoView();
  });
}
