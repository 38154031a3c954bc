"""The fixture that fails a test when a template reads an undefined variable."""

from types import SimpleNamespace

from django.template.loader import render_to_string


def test_undefined_variables_and_attributes_are_recorded_unless_declared_optional(undefined_template_variables):
    render_to_string("web/parts/post_button.html", {"url": "/", "csrf_token": "token"})
    render_to_string("administration/user_label.html", {"account": SimpleNamespace(username="ada")})
    assert undefined_template_variables == {
        "web/parts/post_button.html: label",
        "administration/user_label.html: account.email",
        "administration/user_label.html: user",
    }
    undefined_template_variables.clear()
