from pipelines.errors import StepError


class StatusError(StepError):
    """The server sent no successful response, so the message quotes none of its records."""


class RequestFailedError(StatusError):
    """The request failed for a reason other than its parameters: the network, the server, a limit or credentials."""


class TransientError(RequestFailedError):
    """No complete response was received, or the token endpoint is unavailable. A read is retried."""


class AccessDeniedError(RequestFailedError):
    """The response has the status 401 or 403."""
