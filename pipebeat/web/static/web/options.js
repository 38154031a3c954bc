// Adds, moves and removes the rows of a list or a mapping in an options form.
document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-entry]");
  if (!button) return;
  const entries = button.closest(".entries");
  const entry = button.closest(".entry");
  const rowTemplate = entries.querySelector("template");
  if (button.dataset.entry === "add") {
    rowTemplate.before(rowTemplate.content.cloneNode(true));
    rowTemplate.previousElementSibling.querySelector("[name]").focus();
  } else if (button.dataset.entry === "up") {
    if (entry.previousElementSibling) entry.after(entry.previousElementSibling);
  } else {
    entry.remove();
    rowTemplate.nextElementSibling.focus();
  }
  entries.dispatchEvent(new Event("input", { bubbles: true }));
});
