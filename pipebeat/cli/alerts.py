"""The command that lists alerts, with their delivery states."""

from typing import TYPE_CHECKING

import click

from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.output import json_option, print_json

if TYPE_CHECKING:
    from executions.models import Alert


@click.command("alerts")
@click.argument("pipeline", metavar="[PROJECT/NAME]", required=False)
@click.option("--unread", is_flag=True, help="Only those that their recipient has not read.")
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=20, show_default=True, metavar="N")
@json_option
def list_alerts(pipeline: str | None, unread: bool, limit: int, as_json: bool) -> None:
    """List the alerts of all users, newest first."""
    actor = connect_to_database()
    from pipebeat.alerts.inbox import list_alerts
    from pipebeat.schemas.alerts import AlertOut
    from pipelines.models import Pipeline

    queryset = list_alerts(actor, unread=unread)
    if pipeline:
        queryset = queryset.filter(pipeline=Pipeline.objects.get_by_full_name(actor, pipeline))
    alerts = list(queryset[:limit])
    if as_json:
        print_json([AlertOut.from_model(alert) for alert in alerts])
    else:
        click.echo("\n\n".join(map(_format_alert, alerts)) or "There are no alerts.")


def _format_alert(alert: "Alert") -> str:
    lines = [
        f"{alert.last_at:%Y-%m-%d %H:%M:%S} UTC  {alert.subject}",
        *filter(None, alert.message.splitlines()),
        "; ".join([f"For {alert.recipient.username}", *map(str, alert.deliveries.all())]),
    ]
    # Drop control characters, so that an error message cannot inject terminal escape sequences.
    return "\n  ".join("".join(filter(str.isprintable, line)) for line in lines)
