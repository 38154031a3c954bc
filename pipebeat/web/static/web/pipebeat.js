// Shared by all pages: the time zone cookie, the modal, auto-refreshed regions and relative times.
(() => {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `zone=${encodeURIComponent(zone)}`;
  const hasCookie = () => document.cookie.split("; ").includes(cookie);
  if (!hasCookie()) {
    document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
    addEventListener("DOMContentLoaded", () => {
      if (hasCookie() && document.querySelector("[data-zone] time")) location.replace(location.href);
    });
  }

  // htmx's settle phase would briefly give new elements the classes and styles of those that they replace.
  htmx.config.attributesToSettle = [];

  // Unfold treats every file input as its own widget, and throws on a plain one, unless this flag is set.
  HTMLInputElement.prototype.hasChangeListener = true;

  const getDialog = () => document.getElementById("dialog");

  document.addEventListener("htmx:afterSwap", ({ target }) => {
    if (target !== getDialog()) return;
    if (!target.open) target.showModal();
    const focusSelectors = ["[aria-invalid=true]", "[autofocus]", ".dialog-body :is(input:not([type=hidden]), select, textarea)"];
    focusSelectors.map((selector) => target.querySelector(selector)).find(Boolean)?.focus();
  });

  document.addEventListener("close", ({ target }) => target === getDialog() && !target.open && target.replaceChildren(), true);

  document.addEventListener("click", ({ target }) => {
    if (!target.closest("[data-dismiss]")) return;
    if (target.closest("dialog")) target.closest("dialog").close();
    else if (history.length > 1) history.back();
    else location.assign("/");
  });

  // For hx-trigger="every 5s [isIdle(this)]": a refresh must not replace elements that the user is interacting with.
  window.isIdle = (region) =>
    !document.hidden &&
    !getDialog()?.open &&
    !region.querySelector(":focus-visible:not([id]), .row-checkbox:checked, .htmx-request") &&
    (getSelection().isCollapsed || !region.contains(getSelection().anchorNode));

  // Restore the open state and scroll position of elements with an id after a refresh.
  let savedStates = [];
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (detail.target.id !== "live") return;
    if (detail.requestConfig.triggeringEvent?.type !== "changed" && !isIdle(detail.target)) detail.shouldSwap = false;
    savedStates = [...detail.target.querySelectorAll("details[id], .scroll[id]")].map(({ id, open, scrollLeft }) => ({ id, open, scrollLeft }));
  });
  document.addEventListener("htmx:afterSwap", ({ target }) => {
    if (target.id !== "live") return;
    for (const { id, ...state } of savedStates) Object.assign(document.getElementById(id) ?? {}, state);
  });

  document.addEventListener("change", ({ target }) => {
    if (target.matches(".all-rows-checkbox")) {
      for (const checkbox of target.closest("table").querySelectorAll(".row-checkbox")) checkbox.checked = target.checked;
    } else if (target.matches("[type=file][data-limit]")) {
      const totalBytes = [...target.files].reduce((sum, file) => sum + file.size, 0);
      target.setCustomValidity(totalBytes > target.dataset.limit ? target.dataset.sizeError : "");
    }
  });

  document.addEventListener("htmx:afterRequest", ({ detail }) => {
    const notice = document.getElementById("offline");
    if (notice && detail.successful) notice.hidden = true;
  });
  for (const eventName of ["htmx:sendError", "htmx:responseError"]) {
    document.addEventListener(eventName, () => document.getElementById("offline")?.removeAttribute("hidden"));
  }

  const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
  setInterval(() => {
    for (const label of document.querySelectorAll("time [data-relative]")) {
      const seconds = (Date.parse(label.closest("time").dateTime) - Date.now()) / 1000;
      const [unit, unitSeconds] = UNITS.find(([, minSeconds]) => Math.abs(seconds) >= minSeconds) ?? [];
      const duration = `${Math.floor(Math.abs(seconds) / unitSeconds)} ${unit}`;
      const text = !unit ? "now" : seconds > 0 ? `in ${duration}` : `${duration} ago`;
      if (label.textContent !== text) label.textContent = text;
    }
  }, 1000);
})();

// By default htmx initializes swapped-in forms after 20 ms. One that is submitted sooner navigates away from its dialog.
document.addEventListener("htmx:beforeSwap", () => {
  htmx.config.defaultSettleDelay = 0;
});
