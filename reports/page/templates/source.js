// A line opens its pictures. Its button takes the keyboard, and its click reaches the row.
for (const row of document.querySelectorAll("#source tr.opens")) {
  row.addEventListener("click", (event) => {
    const button = row.querySelector("button");
    if (event.target !== button && !getSelection().isCollapsed) return;
    const pictures = row.nextElementSibling;
    pictures.hidden = !pictures.hidden;
    button.setAttribute("aria-expanded", !pictures.hidden);
  });
}
