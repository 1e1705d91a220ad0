// Explains a term where it stands: under the pointer, at the keyboard's focus, or at a touch.
// Scripts mark a word with term(key, text), as templates do.
const term = (() => {
  const glossary = JSON.parse(document.getElementById("glossary").textContent);
  const spellings = new Map(Object.entries(glossary.spellings));
  const note = document.getElementById("meaning");
  const MARGIN = 8;
  let explained = null;

  // The same rule as lookup() in glossary.py.
  function lookup(word) {
    const plain = word.toLowerCase().replace(/[_-]/g, " ");
    const unit = plain.replace(/^(card\d+ )?(host )?/, "");
    return spellings.get(plain) ?? spellings.get(unit) ?? spellings.get(unit.replace(/.* port$/, "port"));
  }

  function place() {
    const word = explained.getBoundingClientRect();
    const widest = document.documentElement.clientWidth - note.offsetWidth - MARGIN;
    const fitsBelow = word.bottom + note.offsetHeight + MARGIN < innerHeight;
    note.style.left = `${Math.max(MARGIN, Math.min(word.left, widest))}px`;
    note.style.top = `${fitsBelow ? word.bottom + 4 : word.top - note.offsetHeight - 4}px`;
  }

  function explain(word) {
    explained?.removeAttribute("aria-describedby");
    explained = word;
    note.hidden = !word;
    if (!word) return;
    const [means, cuda] = glossary.terms[word.dataset.term];
    const [name, meaning, inCuda] = note.children;
    name.textContent = word.dataset.term;
    meaning.textContent = means;
    inCuda.textContent = cuda && `In CUDA: ${cuda}`;
    word.setAttribute("aria-describedby", note.id);
    place();
  }

  const wordAt = (event) => event.target.closest?.("[data-term]") ?? null;
  for (const type of ["focusin", "click"]) document.addEventListener(type, (event) => explain(wordAt(event)));
  // A word that has the focus stays explained, though the page may scroll under the pointer.
  document.addEventListener("mouseover", (event) => {
    if (wordAt(event) || explained !== document.activeElement) explain(wordAt(event));
  });
  document.addEventListener("focusout", () => explain(null));
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !explained) return;
    explain(null);
    event.stopImmediatePropagation();
  });
  document.addEventListener("scroll", () => explained && place(), true);

  return (key, text = key) => {
    const name = lookup(key);
    if (!name) return document.createTextNode(text);
    const word = document.createElement("span");
    Object.assign(word, { className: "term", tabIndex: 0, textContent: text });
    word.dataset.term = name;
    return word;
  };
})();
