// The report's data, figures spelt as the terminal spells them, and small helpers. Names are only ever set as text.
const data = JSON.parse(document.getElementById("data").textContent);
const text = (number) => data.texts[number];

const halfToEven = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 4,
  roundingMode: "halfEven",
  useGrouping: false,
});
function scaled(value, base, units, spell) {
  let step = 0;
  while (step < units.length - 1 && Math.abs(value) * 1.000001 >= base ** (step + 1)) step++;
  return `${spell(value / base ** step)} ${units[step]}`.trim();
}
const rounded = (digits) => (value) => Number(value.toPrecision(digits));
const duration = (us, digits = 4) =>
  us ? scaled(us * 1000, 1000, ["ns", "us", "ms", "s"], rounded(digits)) : "0 us";
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"], halfToEven.format);
const energy = (joules) =>
  joules ? scaled(joules * 1e12, 1000, ["pJ", "nJ", "uJ", "mJ", "J", "kJ", "MJ"], rounded(3)) : "0 J";
const count = (number) => scaled(number, 1000, ["", "k", "M", "G", "T", "P"], rounded(3));

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// A long name may wrap after a slash.
const breakable = (name) => name.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]);

const percent = (share) => (share > 0 && share < 0.001 ? "under 0.1%" : `${(100 * share).toFixed(1)}%`);
const counted = (number, one, many) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

function actionLink(label, action) {
  const button = element("button", "link", label);
  button.addEventListener("click", action);
  return button;
}

// What a chart says of the thing under the pointer. Without a message it goes away.
function showTip(event, message) {
  const tip = document.getElementById("tip");
  tip.hidden = !message;
  if (!message) return;
  tip.textContent = message;
  tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

// The item that an arrow key, Home or End leads to from the one at `place`, which may be -1.
function itemAfterKey(key, items, place) {
  const next = { ArrowRight: place + 1, ArrowLeft: place - 1, Home: 0, End: items.length - 1 }[key];
  return next === undefined ? undefined : items[clamp(next, 0, items.length - 1)];
}

const ZOOM_KEYS = { "+": 0.5, "=": 0.5, "-": 2, 0: 1e12 };
