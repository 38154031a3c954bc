// The searchable drop-downs, and the Available and Selected columns, of the Schedule Pipeline controls.
(() => {
  const DEBOUNCE_MS = 100;
  const dispatchInput = (input) => input.dispatchEvent(new Event("input", { bubbles: true }));

  // Returns false, and discards the response, if a newer request for `list` has started.
  async function loadList(list, path, query, body) {
    const url = new URL(path, location.href);
    for (const [name, value] of Object.entries(query)) url.searchParams.set(name, value);
    const requestId = (list.requestId = Symbol());
    list.ariaBusy = true;
    if (query.q) await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    if (list.requestId !== requestId) return false;
    const token = list.closest("form").elements.csrfmiddlewaretoken.value;
    const postOptions = body && { method: "POST", body: new URLSearchParams(body), headers: { "X-CSRFToken": token } };
    const response = await fetch(url, { redirect: "manual", ...postOptions }).catch(() => null);
    const html = response?.ok ? await response.text() : null;
    if (list.requestId !== requestId) return false;
    const focusedId = list.querySelector(":focus")?.dataset.id;
    if (html === null) list.textContent = "The list did not load. Reload the page and try again.";
    else list.innerHTML = html;
    if (focusedId) (list.querySelector(`[data-id="${focusedId}"]`) ?? list.previousElementSibling).focus();
    list.ariaBusy = false;
    return true;
  }

  const COMBOBOX = ".combobox > input:not([readonly])";
  const getListbox = (input) => input.parentElement.querySelector("[role=listbox]");
  const getOptions = (input) => [...getListbox(input).querySelectorAll("[data-value]")];
  const getActiveOption = (input) => getListbox(input).querySelector("[aria-selected=true]");

  function activateOption(input, option) {
    getActiveOption(input)?.removeAttribute("aria-selected");
    input.removeAttribute("aria-activedescendant");
    if (!option) return;
    option.ariaSelected = true;
    input.setAttribute("aria-activedescendant", option.id);
    option.scrollIntoView({ block: "nearest" });
  }

  function openListbox(input, text) {
    const list = getListbox(input);
    input.ariaExpanded = true;
    input.toggleAttribute("data-typing", text === input.value);
    input.loading = loadList(list, input.parentElement.dataset.source, { q: text }).then((isLatest) => {
      if (!isLatest || input.ariaExpanded !== "true") return;
      list.hidden = false;
      list.scrollIntoView({ block: "nearest" });
      const options = getOptions(input);
      // Opening the list must not replace a value that is not on its first page.
      const current = options.find(({ dataset }) => dataset.value === input.value);
      activateOption(input, current ?? (text === input.value ? options[0] : null));
    });
  }

  function closeListbox(input, option) {
    if (input.ariaExpanded !== "true") return;
    if (option) input.value = option.dataset.value;
    activateOption(input, null);
    input.ariaExpanded = false;
    input.removeAttribute("data-typing");
    getListbox(input).hidden = true;
    input.isClosing = true;
    dispatchInput(input);
    input.isClosing = false;
  }

  document.addEventListener("input", ({ target }) => target.matches(COMBOBOX) && !target.isClosing && openListbox(target, target.value), true);
  document.addEventListener("focusout", ({ target }) => target.matches(COMBOBOX) && closeListbox(target));
  // Clicking the list must not blur the input.
  document.addEventListener("mousedown", (event) => event.target.closest(".combobox-list") && event.preventDefault());

  document.addEventListener("click", ({ target }) => {
    const option = target.closest(".combobox [data-value]");
    if (option) closeListbox(option.closest(".combobox").firstElementChild, option);
    else if (target.matches(COMBOBOX) && target.ariaExpanded !== "true") {
      target.select();
      openListbox(target, "");
    }
  });

  document.addEventListener("keydown", async (event) => {
    const { target: input, key } = event;
    if (!input.matches(COMBOBOX)) return;
    const isOpen = input.ariaExpanded === "true";
    if (key === "ArrowDown" || key === "ArrowUp") {
      event.preventDefault();
      if (!isOpen) return openListbox(input, "");
      const options = getOptions(input);
      activateOption(input, options.at((options.indexOf(getActiveOption(input)) + (key === "ArrowDown" ? 1 : -1)) % options.length));
    } else if (isOpen && key === "Escape") {
      event.preventDefault(); // otherwise the modal closes too
      closeListbox(input);
    } else if (isOpen && key === "Enter") {
      event.preventDefault();
      await input.loading;
      closeListbox(input, getActiveOption(input));
    } else if (isOpen && key === "Tab" && input.value && getListbox(input).ariaBusy !== "true") {
      closeListbox(input, getActiveOption(input));
    }
  });

  const getChooserElements = (chooser) =>
    ["[type=hidden]", "[type=search]", "[data-available]", "[data-selected]"].map((selector) => chooser.querySelector(selector));

  function loadAvailablePipelines(chooser) {
    const [idsInput, filterInput, available] = getChooserElements(chooser);
    const root = chooser.closest(".schedule");
    const query = { q: filterInput.value, project: root.dataset.project ?? "", pipeline: root.querySelector(".preview-result").dataset.pipeline };
    const requestKey = JSON.stringify([query, idsInput.value]);
    if (!chooser.checkVisibility() || chooser.loadedKey === requestKey) return;
    chooser.loadedKey = requestKey;
    chooser.loading = loadList(available, root.dataset.upstreams, query, { without: idsInput.value });
  }

  function movePipeline(button) {
    const [idsInput, filterInput, available, selected] = getChooserElements(button.closest(".chooser"));
    const row = button.parentElement;
    if (button === document.activeElement) {
      ((row.nextElementSibling ?? row.previousElementSibling)?.querySelector("button") ?? filterInput).focus();
    }
    if (available.contains(row)) selected.append(row);
    else row.remove();
    idsInput.value = [...selected.querySelectorAll("button")].map(({ dataset }) => dataset.id).join();
    dispatchInput(idsInput);
  }

  document.addEventListener("schedule:updated", ({ target }) => target.querySelectorAll(".chooser").forEach(loadAvailablePipelines));
  document.addEventListener("input", ({ target }) => target.matches(".chooser [type=search]") && loadAvailablePipelines(target.closest(".chooser")));
  document.addEventListener("click", ({ target }) => target.matches(".chooser [data-id]") && movePipeline(target));

  // Enter in the filter selects the first match, and the arrow keys move the focus within a column.
  document.addEventListener("keydown", async (event) => {
    const { target, key } = event;
    const chooser = target.closest(".chooser");
    if (!chooser) return;
    if (key === "Enter" && target.type === "search") {
      event.preventDefault();
      await chooser.loading;
      chooser.querySelector("[data-available] button")?.click();
    } else if (key === "ArrowDown" || key === "ArrowUp") {
      event.preventDefault();
      const focusables = [...(target.closest(".chooser-column")?.querySelectorAll("input, button") ?? [])];
      focusables[focusables.indexOf(target) + (key === "ArrowDown" ? 1 : -1)]?.focus();
    }
  });
})();
