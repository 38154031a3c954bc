// The Schedule Pipeline controls. The server generates the cron expression, the summary and the lists.
(() => {
  const queryAll = (root, selector) => [...root.querySelectorAll(selector)];
  const findControls = (root, name) => queryAll(root, `[name="${name}"]`);
  const isCheckable = (control) => ["checkbox", "radio"].includes(control.type);
  const getValue = (root, name) => findControls(root, name).find((control) => !isCheckable(control) || control.checked)?.value ?? "";

  // In data-when, `name` is true if that control is non-empty or checked, and `name=value` if it has that value.
  // `!` is NOT, a space is AND, and `|` is OR.
  const evaluateCondition = (root, condition) =>
    condition.split("|").some((clause) =>
      clause.trim().split(" ").every((term) => {
        const [name, expected] = term.replace("!", "").split("=");
        const value = getValue(root, name);
        return (expected === undefined ? value !== "" : value === expected) !== term.startsWith("!");
      }),
    );

  function updateControls(root) {
    for (const element of queryAll(root, "[data-when]")) element.hidden = !evaluateCondition(root, element.dataset.when);
    for (const group of queryAll(root, "[data-disabled-when]")) setGroupDisabled(group, evaluateCondition(root, group.dataset.disabledWhen));
    const isManual = evaluateCondition(root, "manual");
    root.classList.toggle("manual", isManual);
    for (const preset of queryAll(root, ".presets button")) preset.ariaPressed = !isManual && evaluateCondition(root, preset.dataset.set);
    const isZoneInCron = evaluateCondition(root, "manual mode=calendar") && /^\s*(CRON_)?TZ=/i.test(getValue(root, "cron"));
    findControls(root, "timezone")[0].readOnly = isZoneInCron;
    root.querySelector("[data-zone-from-cron]").hidden = !isZoneInCron;
    root.dispatchEvent(new Event("schedule:updated", { bubbles: true }));
  }

  // Browsers do not submit disabled controls, so hidden copies preserve their values after a validation error.
  function setGroupDisabled(group, disabled) {
    group.disabled = disabled;
    const submittableControls = disabled ? queryAll(group, "[name]").filter((control) => !isCheckable(control) || control.checked) : [];
    group.nextElementSibling.replaceChildren(
      ...submittableControls.map(({ name, value }) => Object.assign(document.createElement("input"), { type: "hidden", name, value })),
    );
  }

  function applyPreviewResponse(root) {
    const { cron, timezone, offset } = root.querySelector(".preview-result").dataset;
    const [cronInput] = findControls(root, "cron");
    if (!evaluateCondition(root, "manual") && cronInput.value !== cron) cronInput.value = cron;
    const [zoneInput] = findControls(root, "timezone");
    if (zoneInput.readOnly && timezone) zoneInput.value = timezone;
    root.querySelector("#schedule-timezone-status").textContent = offset;
    for (const element of queryAll(root, "template[data-into]")) {
      root.querySelector(element.dataset.into).replaceChildren(element.content);
      element.remove();
    }
  }

  function handleEdit(root) {
    updateControls(root);
    htmx.trigger(root.querySelector(".schedule-preview"), "edited");
  }

  function selectTab(tab) {
    for (const siblingTab of tab.parentElement.children) {
      siblingTab.ariaSelected = siblingTab === tab;
      siblingTab.tabIndex = siblingTab === tab ? 0 : -1;
      document.getElementById(siblingTab.getAttribute("aria-controls")).hidden = siblingTab !== tab;
    }
    tab.focus();
    updateControls(tab.closest(".schedule"));
  }

  function refreshForms() {
    for (const root of queryAll(document, ".schedule")) {
      updateControls(root);
      applyPreviewResponse(root);
    }
  }
  addEventListener("DOMContentLoaded", refreshForms);
  // Runs before the modal sets the focus, and again once it is open.
  addEventListener("htmx:afterSwap", refreshForms, true);
  addEventListener("htmx:afterSettle", refreshForms);

  document.addEventListener("input", ({ target }) => {
    const root = target.closest(".schedule");
    if (!root || !target.name) return;
    if (target.name === "cron") findControls(root, "manual")[0].value = "on";
    if (target.name === "show_cron" && !target.checked && evaluateCondition(root, "manual")) target.checked = true;
    const invalidControl = target.closest("[aria-invalid]");
    invalidControl?.removeAttribute("aria-invalid");
    document.getElementById(`schedule-${target.name}_error`)?.remove();
    handleEdit(root);
  });

  // Skip the preview while a name is being typed. Closing the listbox triggers it again.
  document.addEventListener("htmx:confirm", (event) => {
    if (event.target.matches(".schedule:has([data-typing]) .schedule-preview")) event.preventDefault();
  });

  function handleSubmit(event) {
    const root = event.target.querySelector(".schedule");
    if (!root?.checkVisibility()) return;
    // Browsers submit a date without a time as "", which would silently mean "no end".
    const incompleteInput = queryAll(root, "input").find((input) => input.validity.badInput && !input.closest("[data-when][hidden]"));
    if (incompleteInput) {
      event.preventDefault();
      event.stopPropagation();
      selectTab(root.querySelector(`[aria-controls=${incompleteInput.closest("[role=tabpanel]").id}]`));
      incompleteInput.reportValidity();
    } else {
      // A double click must not create two schedules.
      event.target.querySelector(".dialog-buttons .primary")?.setAttribute("disabled", "");
    }
  }
  addEventListener("submit", handleSubmit, true);
  for (const name of ["htmx:sendError", "htmx:responseError", "pageshow"]) {
    addEventListener(name, () => document.querySelector("form:has(.schedule) .dialog-buttons .primary")?.removeAttribute("disabled"));
  }

  document.addEventListener("click", ({ target }) => {
    const root = target.closest(".schedule");
    if (!root) return;
    if (target.matches("[role=tab]")) selectTab(target);
    if (target.dataset.set) {
      const [name, value] = target.dataset.set.split("=");
      findControls(root, name)[0].value = value;
      handleEdit(root);
      if (name === "manual") findControls(root, "frequency")[0].focus();
    }
  });

  document.addEventListener("keydown", (event) => {
    if (!event.target.matches(".schedule [role=tab]")) return;
    const tabs = [...event.target.parentElement.children];
    const index = tabs.indexOf(event.target);
    const targetIndex = { ArrowRight: (index + 1) % tabs.length, ArrowLeft: index - 1, Home: 0, End: -1 }[event.key];
    if (targetIndex === undefined) return;
    event.preventDefault();
    selectTab(tabs.at(targetIndex));
  });
})();
