"""`pipebeat users`, `tokens`, `share` and `audit`."""

import secrets
import sys
from datetime import UTC, datetime, timedelta

import click

from pipebeat.cli import arguments
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.confirmation import confirm_deletion, yes_option
from pipebeat.cli.groups import DefaultListGroup
from pipebeat.cli.output import StatusText, json_option, print_json, print_line, print_table
from pipelines.errors import InvalidInputError

password_option = click.option(
    "--password",
    "password_source",
    type=click.Choice(["random", "ask", "stdin"]),
    default="random",
    show_default=True,
    help="Where the password comes from. A random one is printed once.",
)


@click.group("users", cls=DefaultListGroup)
def manage_users() -> None:
    """List, add, change and remove accounts, and reset passwords."""


@manage_users.command("list")
@json_option
def list_users(as_json: bool) -> None:
    """List the accounts."""
    connect_to_database()
    from django.contrib.auth.models import User

    from pipebeat.accounts.users import get_role_label
    from pipebeat.schemas.accounts import UserOut

    users = User.objects.order_by("username")
    if as_json:
        print_json([UserOut.from_model(user) for user in users])
    else:
        rows = [
            (
                row.username,
                get_role_label(row),
                StatusText("active" if row.is_active else "suspended"),
                row.email,
                row.last_login,
            )
            for row in users
        ]
        print_table(["Name", "Role", "State", "E-mail", "Last sign-in"], rows, "There are no accounts.")


@manage_users.command("add")
@click.argument("name")
@click.option("--email", default="", help="Where alerts go.")
@click.option("--administrator", is_flag=True, help="Sees everything, and runs code on the workers.")
@password_option
def add_user(name: str, email: str, administrator: bool, password_source: str) -> None:
    """Create an account that can sign in immediately."""
    actor = connect_to_database()
    from pipebeat.accounts.users import create_user, get_role_label

    password = _read_password(password_source)
    user = create_user(actor, name, password, email, administrator)
    print_line(f"Added the {get_role_label(user)} {user}.{_format_password_notice(password, password_source)}")


@manage_users.command("set")
@click.argument("name")
@click.option("--name", "new_name", help="Rename it.")
@click.option("--email", help="An empty value clears it.")
@click.option("--administrator/--no-administrator", default=None, help="Make it an Administrator, or a User.")
@click.option("--active/--suspended", default=None, help="A suspended account can neither sign in nor use its tokens.")
def edit_user(
    name: str, new_name: str | None, email: str | None, administrator: bool | None, active: bool | None
) -> None:
    """Change an account. Omitted options keep their values."""
    actor = connect_to_database()
    from pipebeat.accounts.users import get_account, get_role_label, update_user

    user = get_account(actor, name)
    user = update_user(actor, user, name=new_name, email=email, administrator=administrator, active=active)
    print_line(
        f"{user}: {get_role_label(user)}, {'active' if user.is_active else 'suspended'}, "
        f"{user.email or 'no e-mail address'}."
    )


@manage_users.command("password")
@click.argument("name")
@password_option
def reset_password(name: str, password_source: str) -> None:
    """Give an account a new password, and sign it out everywhere."""
    actor = connect_to_database()
    from pipebeat.accounts.users import get_account, set_password

    user, password = get_account(actor, name), _read_password(password_source)
    set_password(actor, user, password)
    print_line(f"Set the password of {user}.{_format_password_notice(password, password_source)}")
    if not user.is_active:
        print_line(
            f"The account is suspended. To reactivate it: pipebeat users set {user} --active", "yellow", err=True
        )


@manage_users.command("remove")
@click.argument("name")
@click.option(
    "--give-to", "new_owner_name", metavar="USER", help="The new owner of its projects. Required if it owns any."
)
@yes_option
def remove_user(name: str, new_owner_name: str | None, yes: bool) -> None:
    """Remove an account. No pipeline or history is deleted."""
    actor = connect_to_database()
    from pipebeat.accounts.users import delete_user, get_account

    user, new_owner = get_account(actor, name), get_account(actor, new_owner_name) if new_owner_name else None
    confirm_deletion(f"the account {user}", yes)
    try:
        delete_user(actor, user, new_owner)
    except InvalidInputError as error:
        raise InvalidInputError(f"--give-to: {error}") from None
    print_line(f"Removed {name}.")


def _read_password(password_source: str) -> str:
    """The password is never an argument, because process lists and the shell history would expose it."""
    if password_source == "ask":
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n") if password_source == "stdin" else secrets.token_urlsafe(15)


def _format_password_notice(password: str, password_source: str) -> str:
    return f" The password is shown only this once: {password}" if password_source == "random" else ""


@click.group("tokens", cls=DefaultListGroup)
def manage_tokens() -> None:
    """List, create and revoke API tokens."""


@manage_tokens.command("list")
@click.option("--user", "name", help="Only this account's.")
@json_option
def list_tokens(name: str | None, as_json: bool) -> None:
    """List tokens, newest first."""
    actor = connect_to_database()
    from pipebeat.accounts.models import Token
    from pipebeat.accounts.users import get_account
    from pipebeat.schemas.accounts import TokenOut

    queryset = get_account(actor, name).tokens.all() if name else Token.objects.all()
    tokens = [TokenOut.from_model(token) for token in queryset.select_related("user", "pipeline__project")]
    if as_json:
        print_json(tokens)
    else:
        headings = ["Token", "Name", "User", "State", "Only triggers", "Expires", "Last used"]
        rows = [
            (row.id, row.name, row.user, StatusText(row.state), row.pipeline, row.expires_at, row.last_used_at)
            for row in tokens
        ]
        print_table(headings, rows, "There are no tokens. Use `pipebeat tokens create`.")


@manage_tokens.command("create")
@click.argument("name")
@click.option("--user", "owner", default="admin", show_default=True, help="The account that it acts as.")
@click.option("--expires-in", metavar="DURATION", help='Such as "90 days".  [default: never]')
@click.option("--pipeline", metavar="PROJECT/NAME", help="Restrict it to triggering this pipeline.")
@json_option
def add_token(name: str, owner: str, expires_in: str | None, pipeline: str | None, as_json: bool) -> None:
    """Create a token. Its secret is printed once, alone on standard output."""
    actor = connect_to_database()
    from pipebeat.accounts.tokens import create_token
    from pipebeat.accounts.users import get_account
    from pipebeat.schemas.accounts import TokenOut

    expires_at = (
        None
        if expires_in is None
        else _add_to_now(arguments.parse_duration_seconds(expires_in, "--expires-in"), "--expires-in")
    )
    allowed_pipeline = None if pipeline is None else arguments.get_pipeline(actor, pipeline)
    token, secret = create_token(actor, get_account(actor, owner), name, expires_at, allowed_pipeline)
    if as_json:
        print_json(TokenOut.from_model(token).model_dump() | {"secret": secret})
    else:
        print_line(f"Created token {token.pk} for {token.user}. Its secret is shown only this once.", err=True)
        print_line(secret)


@manage_tokens.command("revoke")
@click.argument("token_id", metavar="NUMBER", type=int)
def revoke_token(token_id: int) -> None:
    """Revoke a token immediately, by its number in the list."""
    actor = connect_to_database()
    from pipebeat.accounts import tokens
    from pipebeat.accounts.models import Token

    print_line(f"Revoked {tokens.revoke_token(actor, Token.objects.get_for(actor, token_id))}.")


@click.command("share")
@click.argument("name", metavar="PROJECT")
@click.argument("user", required=False)
@click.argument("role", required=False, type=click.Choice(["viewer", "operator", "editor", "owner", "none"], False))
@json_option
def share_project(name: str, user: str | None, role: str | None, as_json: bool) -> None:
    """Show who has access to a project, or give a user a role in it.

    `owner` transfers ownership, and `none` removes access.
    """
    if user and not role:
        raise click.UsageError("Missing ROLE after USER: viewer, operator, editor, owner or none.")
    actor = connect_to_database()
    from pipebeat.accounts.users import get_account
    from pipelines.access import Role
    from pipelines.services import projects

    project = arguments.get_project(actor, name)
    if user and role == "none":
        projects.share_project(actor, project, get_account(actor, user), None)
    elif user and role == "owner":
        project = projects.transfer_project(actor, project, projects.get_active_user(user))
    elif user and role:
        projects.share_project(actor, project, projects.get_active_user(user), Role[role.upper()])
    members = project.memberships.order_by("-role", "user__username").values_list("user__username", "role")
    rows = [(project.owner.username, "owner"), *((member, Role(level).name.lower()) for member, level in members)]
    if as_json:
        print_json([{"user": member, "role": level} for member, level in rows])
    else:
        print_table(["User", "Role"], rows)


@click.command("audit")
@click.argument("name", metavar="[PROJECT]", required=False)
@click.option("--who", "username", default="", help="Only this account's changes.")
@click.option(
    "--via", type=click.Choice(["admin", "api", "cli", "system"]), help="Only changes made through this interface."
)
@click.option("--search", "search_text", default="", help="Only entries that contain this text.")
@click.option("--since", metavar="DURATION", help='Such as "2 days".')
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=50, show_default=True)
@json_option
def show_audit_log(
    name: str | None, username: str, via: str | None, search_text: str, since: str | None, limit: int, as_json: bool
) -> None:
    """Search the audit log, newest first."""
    actor = connect_to_database()
    from pipebeat.accounts.audit_log import list_audit_entries
    from pipebeat.schemas.accounts import AuditEntryOut

    project = arguments.get_project(actor, name) if name else None
    start = _add_to_now(-arguments.parse_duration_seconds(since, "--since"), "--since") if since else None
    entries = list_audit_entries(actor, project=project, who=username, via=via or "", text=search_text, since=start)[
        :limit
    ]
    if as_json:
        print_json([AuditEntryOut.from_model(entry) for entry in entries])
    else:
        rows = [(entry.at, entry.who, entry.via, f"{entry.action} {entry.target}", entry.detail) for entry in entries]
        print_table(["When", "Who", "Via", "What", "Detail"], rows, "No entry matches.")


def _add_to_now(seconds: float, option: str) -> datetime:
    try:
        return datetime.now(UTC) + timedelta(seconds=seconds)
    except OverflowError:
        raise InvalidInputError(f"{option}: the duration is out of range.") from None
