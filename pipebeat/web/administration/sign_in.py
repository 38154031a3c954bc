from typing import Any

from django.contrib.auth.forms import AuthenticationForm
from django.core.exceptions import ValidationError

from pipebeat.accounts.sign_in import limit_sign_in_attempts
from pipelines.errors import ConflictError


class SignInForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        if self.errors or self.request is None:
            return self.cleaned_data
        try:
            with limit_sign_in_attempts(self.request, self.cleaned_data["username"]):
                return super().clean()
        except ConflictError as error:
            raise ValidationError(str(error), "throttled") from None
