// The editor and the wizard: focus, filtering, column names, drag and drop of steps, and the unsaved-changes warning.
(() => {
  const getEditorForm = () => document.getElementById("editor-form");
  const ENABLED_CONTROLS = ":is(input:not([type=hidden]), select, textarea):enabled";

  addEventListener("beforeunload", (event) => getEditorForm()?.hasAttribute("data-unsaved") && event.preventDefault());
  document.addEventListener("saved", () => getEditorForm().removeAttribute("data-unsaved"));

  document.addEventListener("input", ({ target }) => {
    if (target.dataset.filters) filterItems(document.querySelector(target.dataset.filters), target.value);
    else if (target.closest("#editor-form") && !target.closest("#trial")) getEditorForm().setAttribute("data-unsaved", "");
  });

  // Editing a field clears its error, which refers to the previous value.
  document.addEventListener("input", ({ target }) => {
    const field = target.closest("#pane .field");
    field?.querySelector(".error")?.remove();
    for (const control of field?.querySelectorAll("[aria-invalid]") ?? []) control.removeAttribute("aria-invalid");
  });

  function filterItems(region, text) {
    const words = text.toLowerCase().split(/\s+/);
    const containsAllWords = (haystack) => words.every((word) => haystack.toLowerCase().includes(word));
    const items = [...region.querySelectorAll("[data-item]")];
    const matchesName = (item) => containsAllWords(`${item.dataset.label ?? ""} ${item.dataset.item}`);
    const matches = items.some(matchesName) ? matchesName : (item) => containsAllWords(item.textContent);
    for (const item of items) item.hidden = !matches(item);
    for (const group of region.querySelectorAll("[data-group]")) group.hidden = !group.querySelector("[data-item]:not([hidden])");
    region.querySelector("[data-no-matches]").hidden = items.some((item) => !item.hidden);
  }

  document.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.target.dataset.filters) return;
    event.preventDefault();
    document.querySelector(`${event.target.dataset.filters} button[data-item]:not([hidden])`)?.click();
  });

  function scrollToCurrentStep() {
    const current = document.querySelector(".step-list [aria-current]");
    const stepList = current?.closest(".step-list");
    if (stepList) stepList.scrollTop = current.parentElement.offsetTop - stepList.clientHeight / 2;
  }
  addEventListener("DOMContentLoaded", scrollToCurrentStep);

  document.addEventListener("htmx:afterSwap", ({ target }) => {
    const columns = document.querySelector("template[data-columns]");
    const columnsContainer = document.getElementById("columns");
    if (columns && columnsContainer.innerHTML !== columns.innerHTML) columnsContainer.replaceChildren(columns.content);
    columns?.remove();
    if (target !== getEditorForm()) return;
    scrollToCurrentStep();
    const focusSelectors = ["[data-focus]", "[data-takes-focus] [aria-invalid=true]", `[data-takes-focus] ${ENABLED_CONTROLS}`, "#pane-title"];
    if (!target.querySelector("[data-focus], [data-takes-focus]") && document.activeElement !== document.body) return;
    focusSelectors.map((selector) => target.querySelector(selector)).find((element) => element?.checkVisibility())?.focus();
    document.getElementById("focused-preview")?.scrollIntoView();
  });

  // Clicking a column name inserts it into the last focused column or SQL input, or else into the first one.
  const COLUMN_INPUTS = "#pane :is([data-format=column], [data-format=sql])";
  let lastFocusedInput;
  document.addEventListener("focusin", ({ target }) => target.matches(COLUMN_INPUTS) && (lastFocusedInput = target));
  document.addEventListener("click", ({ target }) => {
    if (!target.matches("[data-column]")) return;
    const name = target.textContent;
    let control = lastFocusedInput?.isConnected ? lastFocusedInput : document.querySelector(COLUMN_INPUTS);
    if (!control) return;
    if (control.dataset.format === "sql") {
      const quoted = /^[a-z_][a-z0-9]*_\w*$/i.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
      control.setRangeText(quoted, control.selectionStart, control.selectionEnd, "end");
    } else {
      if (control.value && control.closest(".entries")) {
        control.closest(".entries").querySelector("[data-entry=add]").click();
        control = document.activeElement;
      }
      control.value = name;
    }
    control.focus();
    control.dispatchEvent(new Event("input", { bubbles: true }));
  });

  // The wizard's Tables stage. Choosing Delta submits the form, because the server lists the watermark columns.
  document.addEventListener("change", ({ target }) => {
    if (target.matches("#tables [name=delta]")) document.getElementById("default-submit").click();
    if (!target.matches("#tables [name=table]")) return;
    for (const select of target.closest("tr").querySelectorAll("select")) select.disabled = !target.checked;
  });

  let draggedStep;
  const getTargetStep = (event) => event.target.closest?.(".step-list > li");
  document.addEventListener("dragstart", (event) => (draggedStep = getTargetStep(event)));
  document.addEventListener("dragend", () => (draggedStep = null));
  document.addEventListener("dragover", (event) => draggedStep && getTargetStep(event) && event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!draggedStep || !getTargetStep(event)) return;
    event.preventDefault();
    const button = document.getElementById("move-step");
    button.value = `move:${draggedStep.dataset.index}:${getTargetStep(event).dataset.index}`;
    button.click();
  });
})();
