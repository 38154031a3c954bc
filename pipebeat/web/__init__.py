"""The web pages, served inside Django's admin site.

To add a page:

1. Write `@page_view def show_thing(request, actor, ...)` (see pages.py) in the sub-package of its subject, and add it
   to that sub-package's urls.py. Load rows with `filter_visible` or `get_for`, modify them only through services,
   and return `render_page(...)`, or `redirect_on_success(...)` after a modification.
2. Put its template in templates/SUBJECT/. Extend web/base.html (blocks: actions, tabs, content; context: title,
   subtitle, breadcrumbs, tabs), or web/dialog.html (blocks: body, buttons) for a form that opens as a modal from
   `<a {% dialog_link url %}>` and also works as a full page. `render_confirmation(...)` is a predefined dialog.
   Declare variables that may be undefined with `{# Optional: name, ... #}`; tests fail on any other undefined one.
3. Use the tags in templatetags/components.py, which need no `{% load %}`, and the classes in
   static/web/pipebeat.css. Unfold's stylesheet contains only the Tailwind classes that Unfold itself uses.
4. Add any sidebar entry to navigation.py. forms.py attaches service errors to form fields.
"""
